package balance

import "time"

// Planner remembers the loads that brokers report. It is not safe for
// concurrent use.
type Planner struct{ cfg Config }

// New returns a planner that has heard from nobody.
func New(cfg Config) *Planner { return &Planner{cfg: cfg.withDefaults()} }

// Observe takes in a broker's report.
func (p *Planner) Observe(now time.Time, broker string, r Report) {}

// Place chooses owners for bundles that need one now.
func (p *Planner) Place(now time.Time, c Cluster, ids []BundleID, avoid string) []Move { return nil }

// Evacuate chooses owners for the bundles of dead and Leaving brokers.
func (p *Planner) Evacuate(now time.Time, c Cluster) []Move { return nil }

// Plan returns a round of shedding and splitting.
func (p *Planner) Plan(now time.Time, c Cluster) Plan { return Plan{} }

// Moved notes moves that have happened.
func (p *Planner) Moved(now time.Time, moves []Move) {}

// Divided notes a split that has happened.
func (p *Planner) Divided(now time.Time, parent BundleID, pieces []BundleID) {}
