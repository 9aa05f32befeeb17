package ops

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"geminga/internal/base/auth"
	"geminga/internal/base/meta/etcdstore"
	"geminga/internal/cluster/broker"
	"geminga/internal/cluster/peer"
	"geminga/internal/cluster/repair"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
)

const (
	// statusLife is how long all who ask share one status.
	statusLife = time.Second
	// surveyLife is the same for etcd's members and for repair, which cost a call to every node.
	surveyLife = 5 * time.Second
	// statusPatience is how long a status waits for any part, so that it keeps up with its viewers.
	statusPatience = 1500 * time.Millisecond
)

func (s *Server) statusRoutes() []route {
	whoami := on("GET", "whoami", s.answer(s.whoami), "Get the caller's role", Caller{})
	whoami.Need = access.Anyone
	return []route{whoami, on("GET", "status", s.asBroker(s.status), "Get the cluster's health and traffic", Status{})}
}

func (s *Server) whoami(ctx context.Context, _ *http.Request) (any, error) {
	id, _ := auth.IdentityFrom(ctx)
	denied := s.opts.Access.Judge(access.Caller{Role: id.Role, Node: id.Node}, access.Superuser, access.Target{}, access.Rights{})
	return Caller{
		Role: id.Role, Superuser: denied == nil, Authentication: s.opts.Authenticated, Authorization: s.opts.Access.Enforced,
		Cluster: s.opts.Cluster, Version: s.opts.Version, Standalone: s.opts.Standalone,
	}, nil
}

// statusCache lets any number of viewers cost as much as one.
type statusCache struct {
	// turn holds a token while someone uses the fields below. It is held across calls to other nodes.
	turn     chan struct{}
	latest   Status
	gathered time.Time
	survey   survey
	counted  counted
}

// survey is the costly part of a status. What could not be read is nil.
type survey struct {
	at      time.Time
	members []etcdstore.Member
	repair  *repair.Status
	// err says why a part is missing.
	err error
}

func (s *Server) takeSurvey(ctx context.Context) survey {
	taken := survey{at: time.Now()}
	var membersErr error
	var asking sync.WaitGroup
	asking.Go(func() {
		if taken.members, membersErr = s.opts.Members.Members(ctx); membersErr != nil {
			membersErr = fmt.Errorf("list etcd's members: %w", membersErr)
		}
	})
	r, err := s.opts.Repair.Status(ctx)
	if err == nil && ctx.Err() != nil { // Bookies that it calls silent may have had no time to answer.
		err = fmt.Errorf("read the state of repair: %w", ctx.Err())
	}
	if err == nil {
		taken.repair = &r
	}
	asking.Wait()
	taken.err = cmp.Or(err, membersErr)
	return taken
}

func (s *Server) status(ctx context.Context, local Local, _ *http.Request) (any, error) {
	c := &s.statuses
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if time.Since(c.gathered) >= statusLife {
		// Others rely on the outcome, so one viewer's leaving must not decide it.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), statusPatience)
		defer cancel()
		c.latest = s.gatherStatus(ctx, local)
		c.gathered = time.Now()
	}
	return c.latest, nil
}

// gatherStatus is called with the cache's turn.
func (s *Server) gatherStatus(ctx context.Context, local Local) Status {
	c, surveyed := &s.statuses, &s.statuses.survey
	status := Status{Time: time.Now().UnixMilli(), Cluster: s.opts.Cluster, Version: s.opts.Version, Standalone: s.opts.Standalone}
	var vitals []broker.Vitals
	var vitalsErr error
	var parts sync.WaitGroup
	parts.Go(func() { vitals, vitalsErr = local.Broker.Vitals(ctx) })
	parts.Go(func() {
		_, err := s.opts.Store.Revision(ctx)
		status.Metadata.Reachable = err == nil
	})
	if time.Since(surveyed.at) >= surveyLife || surveyed.err != nil {
		*surveyed = s.takeSurvey(ctx)
	}
	parts.Wait()

	status.Metadata.Members = append([]etcdstore.Member{}, surveyed.members...)
	if r := surveyed.repair; r != nil {
		status.Repair = &RepairSummary{r.Current, r.UnderReplicatedLedgers, r.WaitingForBookies, r.LostLedgerCount}
	}
	status.addBrokers(vitals)
	bookies, bookiesErr := s.opts.Roster.Members()
	status.addBookies(describeBookies(bookies), surveyed.repair)
	c.counted.refresh(local.Catalog)
	status.Counts = c.counted.Counts
	unread := []error{vitalsErr, bookiesErr, c.counted.err}
	if status.Metadata.Reachable { // Otherwise that is the cause, and is a problem already.
		unread = append(unread, surveyed.err)
	}
	status.judge(surveyed.repair, bookies, s.opts.Quorums, unread...)
	return status
}

func (s *Status) addBrokers(vitals []broker.Vitals) {
	var sum peer.Traffic
	s.Brokers = make([]BrokerStatus, len(vitals))
	for i, v := range vitals {
		if s.Brokers[i].Broker = describeBroker(v.Status); v.Leader {
			s.Leader = v.Name
		}
		if t := v.Traffic; t != nil {
			s.Brokers[i].Traffic = new(describeTraffic(*t))
			addTraffic(&sum, *t)
		}
	}
	s.Traffic = describeTraffic(sum)
}

func (s *Status) addBookies(bookies []Bookie, r *repair.Status) {
	s.Bookies = slices.DeleteFunc(bookies, func(b Bookie) bool { return b.retired() && !b.Live })
	for i, b := range s.Bookies {
		if b.Live && !b.retired() && r != nil && slices.Contains(r.UnreachableBookies, b.Name) {
			s.Bookies[i].State = "silent"
		}
		s.Disk.StoredBytes += b.StoredBytes
		s.Disk.FreeBytes += b.FreeBytes
		s.Disk.TotalBytes += b.TotalBytes
	}
}

// counted is the catalog's counts, and when they may be taken again.
type counted struct {
	Counts
	err error
	due time.Time
}

// refresh spends at most a twentieth of the time, since a burst of changes has the whole catalog read again.
func (c *counted) refresh(from Catalog) {
	began := time.Now()
	if began.Before(c.due) {
		return
	}
	var index *catalog.Index
	if index, c.err = from.Index(); c.err == nil {
		c.Counts = countIndex(index)
	}
	c.due = began.Add(20 * time.Since(began))
}

func countIndex(index *catalog.Index) Counts {
	c := Counts{Tenants: index.Tenants, Namespaces: len(index.Namespaces)}
	for _, ns := range index.Namespaces {
		c.Topics += len(ns.Topics)
		for i := range ns.Topics {
			c.Partitions += max(ns.Topics[i].Partitions, 1)
		}
	}
	return c
}

func addTraffic(sum *peer.Traffic, t peer.Traffic) {
	sum.RateIn, sum.RateOut = sum.RateIn+t.RateIn, sum.RateOut+t.RateOut
	sum.BytesRateIn, sum.BytesRateOut = sum.BytesRateIn+t.BytesRateIn, sum.BytesRateOut+t.BytesRateOut
	sum.Backlog, sum.Loaded = sum.Backlog+t.Backlog, sum.Loaded+t.Loaded
	sum.Producers, sum.Consumers = sum.Producers+t.Producers, sum.Consumers+t.Consumers
	if len(sum.Confirms) == 0 {
		sum.Confirms = slices.Clone(t.Confirms)
	} else if slices.EqualFunc(sum.Confirms, t.Confirms, func(a, b peer.Bucket) bool { return a.Seconds == b.Seconds }) {
		for i, b := range t.Confirms {
			sum.Confirms[i].Count += b.Count
		}
	}
}

func describeTraffic(t peer.Traffic) Traffic {
	out := Traffic{
		RateIn: t.RateIn, RateOut: t.RateOut, BytesRateIn: t.BytesRateIn, BytesRateOut: t.BytesRateOut,
		Backlog: t.Backlog, Loaded: t.Loaded, Producers: t.Producers, Consumers: t.Consumers,
	}
	// Acknowledgements are adds too, and alone they are no publishing.
	if n := len(t.Confirms); t.RateIn > 0 && n > 0 && t.Confirms[n-1].Count > 0 {
		out.PublishLatency = &Latency{P50: 1000 * quantile(t.Confirms, 0.5), P99: 1000 * quantile(t.Confirms, 0.99)}
	}
	return out
}

// quantile takes the samples of a bucket to be spread evenly, as Prometheus does.
func quantile(buckets []peer.Bucket, q float64) (seconds float64) {
	rank := q * float64(buckets[len(buckets)-1].Count)
	var below peer.Bucket
	for _, b := range buckets {
		if float64(b.Count) >= rank {
			return below.Seconds + (b.Seconds-below.Seconds)*(rank-float64(below.Count))/float64(b.Count-below.Count)
		}
		below = b
	}
	return below.Seconds
}
