package ledger

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/datadriven"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/ledger/ledgertest"
)

// TestScripts plays races in a fixed order. A "ledger E/WQ/AQ [BOOKIES]" case
// starts afresh, and a "then" case goes on. Each has one step on a line, and
// prints what follows from each step. Every payload is ten bytes.
//
//	append N                         one call, with N entries
//	seal; close [LAST]               the writer's end, unless LAST says otherwise
//	recover NAME; open NAME          make a handle; the creator's is "writer"
//	read NAME FIRST LAST [BYTES]
//	hold | hold-replies | fail | release  B,... [KIND...]
//	deliver | reject  B,... KIND [N] answer the Nth held call, from 0
//	corrupt | lose  B,... ENTRY
//	limbo | drop | full  B,...       lose all, knowingly; drop a surplus copy; refuse adds
//	store-down; store-up
//	commits FATE...                  ok, drop, lose-reply or late, for the next commits
//	hold-commits; commit N           let the Nth held commit go, from 0
//	fragment FIRST B,...; store B,... ENTRY LAC    what another writer left behind
//	delete; collect; sleep DURATION
//	bookies; record                  print the state
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		synctest.Test(t, func(t *testing.T) {
			var s *script
			defer func() { s.close() }()
			datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
				if d.Cmd == "ledger" {
					s.close()
					s = newScript(t, d.CmdArgs)
				}
				return s.play(d.Input)
			})
		})
	})
}

type script struct {
	*world
	ledger *Ledger
	author *author

	events  []string
	handles map[string]*Ledger
}

func newScript(t *testing.T, args []datadriven.CmdArg) *script {
	var q Quorums
	_, err := fmt.Sscanf(args[0].Key, "%d/%d/%d", &q.Ensemble, &q.Write, &q.Ack)
	must(t, err)
	bookies := q.Ensemble
	if len(args) > 1 {
		bookies, err = strconv.Atoi(args[1].Key)
		must(t, err)
	}
	s := &script{world: newWorld(t, bookies, Options{})}
	s.ledger = s.create(q)
	s.handles = map[string]*Ledger{"writer": s.ledger}
	s.author = s.newAuthor(s.ledger)
	s.author.report = func(event string) { s.say("writer: %s", event) }
	return s
}

func (s *script) close() {
	if s != nil {
		s.world.close()
	}
}

func (s *script) say(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = append(s.events, fmt.Sprintf(format, args...))
}

func (s *script) takeEvents() (events []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	events, s.events = s.events, nil
	return events
}

func (s *script) handle(name string) *Ledger {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.handles[name] == nil {
		s.t.Fatalf("%s has no handle", name)
	}
	return s.handles[name]
}

func (s *script) play(steps string) string {
	var out strings.Builder
	for line := range strings.Lines(steps) {
		words := strings.Fields(line)
		if !s.clientStep(words[0], words[1:]) && !s.storeStep(words[0], words[1:]) && !s.repairStep(words[0], words[1:]) {
			for _, i := range s.indexes(words[1]) {
				s.bookieStep(s.bookies[i], words[0], words[2:])
				synctest.Wait()
			}
		}
		synctest.Wait()
		for _, event := range s.takeEvents() {
			fmt.Fprintf(&out, "%s => %s\n", strings.Join(words, " "), event)
		}
	}
	return out.String()
}

func (s *script) clientStep(verb string, args []string) bool {
	switch verb {
	case "append":
		s.author.append(int(s.number(args, 0, 1)))
	case "seal":
		s.say("writer: sealed at %d", s.author.seal().LastEntry)
	case "close":
		end := endOf(s.number(args, 0, s.author.confirmed))
		go func() { s.outcome("writer", s.ledger, s.ledger.Close(s.ctx, end)) }()
	case "recover":
		go func() {
			l, err := s.client.Recover(s.ctx, s.ledger.ID())
			s.outcome(args[0], l, err)
		}()
	case "open":
		l, err := s.client.Open(s.ctx, s.ledger.ID())
		s.outcome(args[0], l, err)
	case "read":
		start := time.Now()
		defer func() {
			if took := time.Since(start); took > 0 {
				s.say("after %v", took)
			}
		}()
		entries, err := s.handle(args[0]).Read(s.ctx, s.number(args, 1, 0), s.number(args, 2, 0), int(s.number(args, 3, 1000)))
		if err != nil {
			s.say("%s", describe(err))
		} else {
			s.say("%v", s.ids(entries))
		}
	case "collect":
		s.client.Collect()
	case "sleep":
		d, err := time.ParseDuration(args[0])
		must(s.t, err)
		time.Sleep(d)
	case "bookies":
		s.sayBookies()
	default:
		return false
	}
	return true
}

func (s *script) storeStep(verb string, args []string) bool {
	switch verb {
	case "commits":
		fates := map[string]memstore.Fault{
			"drop": {Drop: true}, "lose-reply": {LoseReply: true}, "late": {Delay: time.Minute},
		}
		var faults []memstore.Fault
		for _, name := range args {
			faults = append(faults, fates[name])
		}
		s.failCommits(faults...)
	case "store-down":
		s.store.SetFault(func(memstore.Call) memstore.Fault { return memstore.Fault{Drop: true} })
	case "store-up":
		s.store.SetFault(nil)
	case "hold-commits":
		s.holdCommits()
	case "commit":
		s.releaseCommit(int(s.number(args, 0, 0)), memstore.Fault{})
	case "fragment":
		rec, frag := s.record(), fragment{first: s.number(args, 0, 0)}
		for _, i := range s.indexes(args[1]) {
			frag.ensemble = append(frag.ensemble, bookieID(i))
		}
		rec.fragments = append(rec.fragments, frag)
		s.commit(meta.Put(recordKey(s.ledger.ID()), rec.encode()))
	case "delete":
		s.commit(DeleteOp(s.ledger.ID()))
	case "record":
		s.say("%v", s.record().state)
	default:
		return false
	}
	return true
}

func (s *script) bookieStep(b *ledgertest.Bookie, verb string, args []string) {
	switch verb {
	case "hold":
		b.Hold(kinds(args)...)
	case "hold-replies":
		b.HoldReplies(kinds(args)...)
	case "fail":
		b.Fail(bookiewire.ErrUnavailable, kinds(args)...)
	case "release":
		b.Release(kinds(args)...)
	case "deliver":
		s.heldCall(b, args).Release()
	case "reject":
		s.heldCall(b, args).Fail(bookiewire.ErrUnavailable)
	case "full":
		b.Fail(bookiewire.ErrFull, ledgertest.Add)
	case "limbo":
		b.Limbo(s.ledger.ID())
	case "drop":
		b.Drop(s.ledger.ID())
	case "corrupt":
		b.Corrupt(s.ledger.ID(), s.number(args, 0, 0))
	case "lose":
		b.Lose(s.ledger.ID(), s.number(args, 0, 0))
	case "store":
		id := s.number(args, 0, 0)
		e := bookiewire.Entry{Ledger: s.ledger.ID(), ID: id, LAC: s.number(args, 1, 0), Length: endOf(id).Length, Payload: payload(id)}
		e.Seal()
		b.Add(bookiewire.Add{Entries: []bookiewire.Entry{e}}, func(err error) { must(s.t, err) })
	default:
		s.t.Fatalf("unknown step %q", verb)
	}
}

func (s *script) heldCall(b *ledgertest.Bookie, args []string) *ledgertest.Call {
	held, n := b.Held(kinds(args)...), int(s.number(args, 1, 0))
	if n >= len(held) {
		s.t.Fatalf("no call %v: only %d are held", args, len(held))
	}
	return held[n]
}

func (s *script) outcome(name string, l *Ledger, err error) {
	switch {
	case err != nil:
		s.say("%s: %s", name, describe(err))
		return
	case l.Closed():
		s.say("%s: closed at %d, %d bytes", name, l.End().LastEntry, l.End().Length)
	default:
		s.say("%s: not closed", name)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handles[name] = l
}

func (s *script) sayBookies() {
	var states []string
	for i, b := range s.bookies {
		state := fmt.Sprintf("b%d%v", i, s.ids(b.Entries(s.ledger.ID())))
		if b.Fenced(s.ledger.ID()) {
			state += " fenced"
		}
		states = append(states, state)
	}
	s.say("%s", strings.Join(states, ", "))
}

func (s *script) record() record {
	rec, err := s.client.load(s.ctx, s.ledger.ID())
	must(s.t, err)
	return rec
}

func (s *script) ids(entries []bookiewire.Entry) (ids []int64) {
	for _, e := range entries {
		if !slices.Equal(e.Payload, payload(e.ID)) {
			s.t.Errorf("entry %d holds %q", e.ID, e.Payload)
		}
		ids = append(ids, e.ID)
	}
	return ids
}

func (s *script) number(args []string, i int, otherwise int64) int64 {
	if i >= len(args) {
		return otherwise
	}
	n, err := strconv.ParseInt(args[i], 10, 64)
	must(s.t, err)
	return n
}

func (s *script) indexes(names string) (indexes []int) {
	for name := range strings.SplitSeq(names, ",") {
		i, err := strconv.Atoi(strings.TrimPrefix(name, "b"))
		must(s.t, err)
		indexes = append(indexes, i)
	}
	return indexes
}

func kinds(words []string) []ledgertest.Kind {
	all := []ledgertest.Kind{ledgertest.Add, ledgertest.Read, ledgertest.Fence, ledgertest.Delete, ledgertest.List}
	return slices.DeleteFunc(all, func(k ledgertest.Kind) bool { return !slices.Contains(words, k.String()) })
}
