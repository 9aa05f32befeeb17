package doctor

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"sync"

	"github.com/dustin/go-humanize/english"
)

// Severity says what a finding means for the cluster's health.
type Severity string

// The severities.
const (
	// Damage is data that is lost, out of reach, or kept less safely than was promised.
	Damage Severity = "damage"
	// Unchecked is something that may be sound or not.
	Unchecked Severity = "unchecked"
	// Warning is something that loses no data.
	Warning Severity = "warning"
)

var severities = []Severity{Damage, Unchecked, Warning}

// Check names a kind of finding. Scripts match its text.
type Check string

// The checks.
const (
	Records       Check = "records"
	Names         Check = "names"
	Partitions    Check = "partitions"
	Subscriptions Check = "subscriptions"
	Ledgers       Check = "ledgers"
	Copies        Check = "copies"
	Tier          Check = "tier"
	Orphans       Check = "orphans"
	Cursors       Check = "cursors"
	Rings         Check = "rings"
	Owners        Check = "owners"
	Schemas       Check = "schemas"
	Isolation     Check = "isolation"
	Stuck         Check = "stuck"
	Caches        Check = "caches"
	Upgrade       Check = "upgrade"
	Restore       Check = "restore"
)

// Finding is one thing that is wrong.
type Finding struct {
	// ID is the same in every run that finds the same thing.
	ID       string   `json:"id"`
	Severity Severity `json:"severity"`
	Check    Check    `json:"check"`
	// Subject is a partition, a topic, a bundle, a node or a key.
	Subject      string `json:"subject"`
	Subscription string `json:"subscription,omitempty"`
	Ledger       int64  `json:"ledger,omitempty"`
	Problem      string `json:"problem"`
	Remedy       string `json:"remedy"`
	// Repair says what Doctor.Repair would do, if anything.
	Repair string `json:"repair,omitempty"`

	// variant tells apart findings that have all else in common. Problem cannot,
	// since it may hold numbers that change.
	variant string
	fix     fix
}

const (
	restoreMetadata = "Restore the metadata from a snapshot with `geminga meta recover`; until then, delete nothing."
	tryAgain        = "Run doctor again."
)

func finding(severity Severity, check Check, subject, remedy, format string, args ...any) Finding {
	const maxProblem = 2 << 10
	problem := fmt.Sprintf(format, args...)
	return Finding{Severity: severity, Check: check, Subject: subject, Problem: problem[:min(len(problem), maxProblem)], Remedy: remedy, variant: format}
}

func entries(n int64) string { return english.Plural(int(n), "entry", "entries") }

func unreadable(subject string, err error) Finding {
	return finding(Damage, Records, subject, "If a newer geminga wrote it, upgrade this node. Otherwise look at it with "+
		"`geminga metadata get`, and restore the metadata from a snapshot.", "%v", err)
}

func (f Finding) inLedger(id int64) Finding {
	f.Ledger = id
	return f
}

func (f Finding) inSubscription(subscription string) Finding {
	f.Subscription = subscription
	return f
}

func (f Finding) about(variant any) Finding {
	f.variant += fmt.Sprint(" ", variant)
	return f
}

func (f Finding) repairedBy(what string, how fix) Finding {
	f.Repair, f.fix = what, how
	return f
}

func (f Finding) identity() [8]byte {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %s %q %q %d %q %q", f.Severity, f.Check, f.Subject, f.Subscription, f.Ledger, f.variant, f.Repair))
	return [8]byte(sum[:])
}

// MaxListed bounds a report's findings of one check and severity.
const MaxListed = 100

// Report is the outcome of a check.
type Report struct {
	// Healthy means that everything was checked, and nothing is damaged.
	Healthy bool   `json:"healthy"`
	Totals  Totals `json:"checked"`
	// The counts include the findings that MaxListed leaves out.
	Damage    int       `json:"damage"`
	Unchecked int       `json:"unchecked"`
	Warnings  int       `json:"warnings"`
	Findings  []Finding `json:"findings"`
}

// Totals count what a cluster has. Ledgers include those of the trash.
type Totals struct {
	Tenants       int `json:"tenants"`
	Namespaces    int `json:"namespaces"`
	Topics        int `json:"topics"`
	Partitions    int `json:"partitions"`
	Subscriptions int `json:"subscriptions"`
	Ledgers       int `json:"ledgers"`
	Brokers       int `json:"brokers"`
}

// A scope is what a later pass can examine by itself: a topic, by its id, a part of
// an object store, or one of these.
const (
	clusterScope = "cluster"
	brokersScope = "brokers"
)

type class struct {
	Severity
	Check
}

// sightings are all that the next pass needs of this one.
type sightings struct {
	scopes map[string]bool
	ids    map[[8]byte]bool
}

// pass gathers the findings of one reading. It is safe for concurrent use.
type pass struct {
	earlier *sightings // Nil for the first.
	wanted  map[string]bool

	mu        sync.Mutex
	seen      sightings
	counts    map[Severity]int
	confirmed map[class][]Finding
	// doubts counts the findings, other than warnings, that the pass before did not have.
	doubts int
	doubt  Finding
}

func newPass(last *pass, wanted map[string]bool) *pass {
	p := &pass{
		wanted: wanted, seen: sightings{map[string]bool{}, map[[8]byte]bool{}},
		counts: map[Severity]int{}, confirmed: map[class][]Finding{},
	}
	if last != nil {
		p.earlier = new(last.seen)
	}
	return p
}

func (p *pass) covers(scope string) bool { return p.earlier == nil || p.earlier.scopes[scope] }

func (p *pass) add(scope string, findings ...Finding) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, f := range findings {
		id, c := f.identity(), class{f.Severity, f.Check}
		f.ID = hex.EncodeToString(id[:])
		repeated := p.seen.ids[id]
		p.seen.scopes[scope], p.seen.ids[id] = true, true
		switch {
		case repeated:
		case p.earlier != nil && p.earlier.ids[id]:
			p.counts[f.Severity]++
			if p.wanted[f.ID] || p.wanted == nil && len(p.confirmed[c]) < MaxListed {
				p.confirmed[c] = append(p.confirmed[c], f)
			}
		case f.Severity != Warning:
			p.doubts, p.doubt = p.doubts+1, f
		}
	}
}

func (p *pass) conclusive() bool {
	return len(p.seen.ids) == 0 || p.earlier != nil && p.doubts == 0
}

func (p *pass) report(totals Totals) Report {
	r := Report{Totals: totals, Damage: p.counts[Damage], Unchecked: p.counts[Unchecked], Warnings: p.counts[Warning], Findings: []Finding{}}
	for _, findings := range p.confirmed {
		r.Findings = append(r.Findings, findings...)
	}
	if p.doubts > 0 {
		f := finding(Unchecked, p.doubt.Check, p.doubt.Subject, tryAgain,
			"%d findings appeared in the last reading, too late to be confirmed; one is: %s", p.doubts, p.doubt.Problem)
		f.ID = p.doubt.ID
		r.Findings, r.Unchecked = append(r.Findings, f), r.Unchecked+1
	}
	slices.SortFunc(r.Findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(slices.Index(severities, a.Severity), slices.Index(severities, b.Severity)), cmp.Compare(a.Check, b.Check),
			cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Subscription, b.Subscription), cmp.Compare(a.Ledger, b.Ledger), cmp.Compare(a.ID, b.ID))
	})
	r.Healthy = r.Damage+r.Unchecked == 0
	return r
}
