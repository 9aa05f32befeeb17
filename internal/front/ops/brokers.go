package ops

import (
	"context"
	"net/http"
	"slices"

	"geminga/internal/base/name"
	"geminga/internal/cluster/balance"
	"geminga/internal/cluster/broker"
	"geminga/internal/cluster/directory"
)

// Brokers is what the routes need of a broker.Broker.
type Brokers interface {
	Brokers(ctx context.Context) ([]broker.Status, error)
	Vitals(ctx context.Context) ([]broker.Vitals, error)
	Bundles(ctx context.Context, n name.Namespace) ([]broker.BundleStatus, error)
	SetStanding(ctx context.Context, broker string, standing directory.Standing) error
	Plan(ctx context.Context) (balance.Plan, error)
}

// Broker is a broker that runs, or lately did.
type Broker struct {
	directory.Address
	// State is down, silent, stopping, draining, cordoned or active: the first that is true.
	State string `json:"state"`
	// Standing is active, cordoned or draining, and outlasts a restart.
	Standing string `json:"standing"`
	Leader   bool   `json:"leader"`
	Bundles  int    `json:"bundles"`
	// Load and Usage are nil unless the broker answered.
	Load  *balance.Load  `json:"load"`
	Usage *balance.Usage `json:"usage"`
}

// Drain says how far the draining of a broker has come.
type Drain struct {
	Started bool `json:"started"`
	// Done means that the broker owns no bundle and has no topic loaded.
	Done    bool `json:"done"`
	Bundles int  `json:"bundles"`
	Topics  int  `json:"topics"`
	// Silent means that it is registered and did not say what it has loaded.
	Silent bool `json:"silent"`
	// Takers counts the other brokers that can take its bundles.
	Takers int `json:"takers"`
}

var standings = map[directory.Standing]string{
	directory.InService: "active", directory.Cordoned: "cordoned", directory.Draining: "draining",
}

func listBrokers(ctx context.Context, local Local, _ *http.Request) (any, error) {
	statuses, err := local.Broker.Brokers(ctx)
	brokers := make([]Broker, len(statuses))
	for i, status := range statuses {
		brokers[i] = describeBroker(status)
	}
	return brokers, err
}

func describeBroker(s broker.Status) Broker {
	b := Broker{Address: s.Address, State: standings[s.Standing], Standing: standings[s.Standing], Leader: s.Leader, Bundles: len(s.Bundles)}
	switch {
	case !s.Present():
		b.State = "down"
	case s.Report == nil:
		b.State = "silent"
	case s.Stopping:
		b.State = "stopping"
	}
	if s.Report != nil {
		b.Load, b.Usage = &balance.Load{Topics: s.Report.Topics}, &s.Report.Usage
		for _, bundle := range s.Report.Bundles {
			b.Load.MessageRate += bundle.Load.MessageRate
			b.Load.ByteRate += bundle.Load.ByteRate
			b.Load.Sessions += bundle.Load.Sessions
		}
	}
	return b
}

func (s *Server) setStanding(standing directory.Standing) brokerHandler {
	return func(ctx context.Context, local Local, r *http.Request) (any, error) {
		if s.opts.Standalone && standing != directory.InService {
			return nil, fail(http.StatusConflict, "Standalone has one broker, and cannot do without it")
		}
		return nil, local.Broker.SetStanding(ctx, r.PathValue("name"), standing)
	}
}

func drainStatus(ctx context.Context, local Local, r *http.Request) (any, error) {
	statuses, err := local.Broker.Brokers(ctx)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(statuses, func(s broker.Status) bool { return s.Name == r.PathValue("name") })
	if i < 0 {
		return nil, fail(http.StatusNotFound, "No broker is named %.140q", r.PathValue("name"))
	}
	b := statuses[i]
	d := Drain{Started: b.Standing == directory.Draining, Bundles: len(b.Bundles), Silent: b.Present() && b.Report == nil}
	if b.Report != nil {
		d.Topics = b.Report.Topics
	}
	d.Done = d.Started && d.Bundles == 0 && d.Topics == 0 && !d.Silent
	for _, other := range slices.Delete(statuses, i, i+1) {
		if other.Present() && !other.Stopping && other.Standing != directory.Draining {
			d.Takers++
		}
	}
	return d, nil
}
