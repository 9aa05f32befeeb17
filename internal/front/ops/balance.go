package ops

import (
	"context"
	"net/http"

	"geminga/internal/base/name"
	"geminga/internal/cluster/balance"
	"geminga/internal/storage/roster"
)

// Bundle is one range of a namespace's ring.
type Bundle struct {
	Range string `json:"range"`
	// Owner is empty until the bundle is used.
	Owner string `json:"owner"`
	// Topics counts its plain topics and partitions, loaded or not.
	Topics int          `json:"topics"`
	Load   balance.Load `json:"load"`
}

// Capacity says whether the cluster has enough nodes.
type Capacity struct {
	Brokers balance.Advice `json:"brokers"`
	Bookies balance.Advice `json:"bookies"`
}

func listBundles(ctx context.Context, local Local, r *http.Request) (any, error) {
	n, err := name.ParseNamespace(r.PathValue("tenant") + "/" + r.PathValue("namespace"))
	if err != nil {
		return nil, err
	}
	statuses, err := local.Broker.Bundles(ctx, n)
	bundles := make([]Bundle, len(statuses))
	for i, s := range statuses {
		bundles[i] = Bundle{Range: s.Range.String(), Owner: s.Owner, Topics: s.Topics, Load: s.Load}
	}
	return bundles, err
}

func plan(ctx context.Context, local Local, _ *http.Request) (any, error) {
	return local.Broker.Plan(ctx)
}

func (s *Server) capacity(ctx context.Context, local Local, _ *http.Request) (any, error) {
	plan, err := local.Broker.Plan(ctx)
	if err != nil {
		return nil, err
	}
	members, err := s.currentMembers(ctx)
	return Capacity{plan.Advice, AdviseBookies(members, s.opts.Quorums.Ensemble)}, err
}

// AdviseBookies judges the bookies that are staying. One that is down counts as
// unmeasured, so an outage is never taken for a reason to shrink.
func AdviseBookies(members []roster.Member, ensembleSize int) balance.Advice {
	var bookies []balance.Bookie
	for _, m := range members {
		if m.Standing == roster.Active {
			bookies = append(bookies, balance.Bookie{
				Name: m.Name, FreeBytes: m.FreeBytes, TotalBytes: m.TotalBytes, WriteBytesPerSecond: m.WriteBytesPerSecond, Full: m.Full,
			})
		}
	}
	return balance.AdviseBookies(bookies, ensembleSize)
}
