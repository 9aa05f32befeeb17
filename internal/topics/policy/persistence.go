package policy

import (
	"fmt"

	"geminga/internal/storage/ledger"
)

// Persistence sets Quorums and AckSaveRate.
const Persistence Kind = "persistence"

func applyPersistence(o *Overrides, p *Policies) {
	set := o.GetPersistence()
	p.Quorums = ledger.Quorums{Ensemble: int(set.GetEnsemble()), Write: int(set.GetWriteQuorum()), Ack: int(set.GetAckQuorum())}
	p.AckSaveRate = set.GetAckSaveRate()
}

func checkPersistence(o *Overrides) (warning string, err error) {
	var p Policies
	applyPersistence(o, &p)
	if err := p.Quorums.Validate(); err != nil {
		return "", err
	}
	if rate := p.AckSaveRate; rate > 0 && rate < 1 {
		return "", fmt.Errorf("a mark-delete rate of %g is not supported, since acknowledgements are saved within a second; use 0, or at least 1", rate)
	}
	if q := p.Quorums; q.Ack == 1 && q.Write > 1 {
		warning = fmt.Sprintf("with quorums %v a message may be confirmed on one bookie alone, "+
			"so one dead bookie blocks the recovery of a topic; use an ack quorum of 2", q)
	}
	return warning, nil
}
