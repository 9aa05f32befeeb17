package admin

import (
	"encoding/json"

	"geminga/internal/topics/policy"
	"geminga/internal/topics/policy/policypb"
)

func parsePersistence(document json.RawMessage, o *policy.Overrides) error {
	var members map[string]json.RawMessage
	if err := unmarshal("The persistence policy", document, &members); err != nil {
		return err
	}
	set := &policypb.Persistence{}
	o.Persistence = set
	others, err := splitObject(members, map[string]any{
		"bookkeeperEnsemble": &set.Ensemble, "bookkeeperWriteQuorum": &set.WriteQuorum, "bookkeeperAckQuorum": &set.AckQuorum,
		"managedLedgerMaxMarkDeleteRate": &set.AckSaveRate,
	})
	if err != nil {
		return err
	}
	return others.without(map[string][]any{"managedLedgerStorageClassName": {"bookkeeper"}}).refuseUnlessEmpty("The persistence field")
}

func describePersistence(p policy.Policies) any {
	return map[string]any{
		"bookkeeperEnsemble": p.Quorums.Ensemble, "bookkeeperWriteQuorum": p.Quorums.Write, "bookkeeperAckQuorum": p.Quorums.Ack,
		"managedLedgerMaxMarkDeleteRate": p.AckSaveRate,
	}
}
