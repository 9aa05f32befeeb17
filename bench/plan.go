package main

import "slices"

// A stage is some targets that run side by side, and take turns on some workloads.
type stage struct {
	targets []target
	loads   []workload
	// last stops its targets afterwards, and deletes their data.
	last bool
}

// plan orders a comparison. As much as possible shares the first stage, so that
// a drifting machine affects all targets alike.
func plan(chosen []target, loads []workload) []stage {
	named := func(name string) []workload { return only(loads, func(w workload) bool { return w.name == name }) }
	lone := only(chosen, func(t target) bool { return !t.clustered })
	stages := []stage{{targets: lone, loads: only(loads, func(w workload) bool { return w.name != catchUpName && w.name != topicsName })}}
	// A disk need not hold every backlog at once. Kafka's servers go first, as they keep all that they were sent.
	for _, client := range []string{kafkaName, pulsarName, natsName} {
		stages = append(stages, stage{only(lone, func(t target) bool { return t.speaks == client }), named(catchUpName), true})
	}
	stages = append(stages, stage{only(chosen, func(t target) bool { return t.clustered }), loads, true})
	// Thousands of topics cost CPU even at rest, and only a new server shows what memory they take.
	for _, t := range lone {
		stages = append(stages, stage{[]target{t}, named(topicsName), true})
	}
	return only(stages, func(s stage) bool { return len(s.targets) > 0 })
}

func (s stage) loadsOf(t target) []workload { return only(s.loads, t.runs) }

func (s stage) hasWork() bool {
	return slices.ContainsFunc(s.targets, func(t target) bool { return len(s.loadsOf(t)) > 0 })
}

// A turn is one window.
type turn struct {
	target target
	load   workload
}

// turns starts each round with another target, so that none always follows the same one.
func (s stage) turns(rounds int) (turns []turn) {
	for n := range rounds {
		for _, w := range s.loads {
			takers := only(s.targets, func(t target) bool { return t.runs(w) })
			for i := range takers {
				turns = append(turns, turn{takers[(n+i)%len(takers)], w})
			}
		}
	}
	return turns
}
