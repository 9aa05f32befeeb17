package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"geminga/internal/cluster/backup"
	"geminga/internal/storage/objstore"
	"geminga/internal/storage/tier"
)

// model is a cluster's ledgers, by the name of their topic and by id. Each topic is plain.
type model map[string]map[int64][]string

// fakeSource is a cluster that is backed up.
type fakeSource struct {
	id string

	mu      sync.Mutex
	topics  model
	history string // It is in every entry and record, as the broker's time is.
	pins    map[string]bool
	read    int // Entries, in runs of more than one.
	fail    func() error
}

func newSource(id string) *fakeSource {
	s := &fakeSource{id: id, topics: model{}, pins: map[string]bool{}}
	s.append("a/x/t", 1, 30)
	s.append("a/x/t", 2, 3)
	s.append("a/x/empty", 3, 0)
	s.append("b/x/../../t", 4, 12)
	return s
}

func (s *fakeSource) append(topic string, ledger int64, n int) {
	name := "persistent://" + topic
	if s.topics[name] == nil {
		s.topics[name] = map[int64][]string{}
	}
	entries := s.topics[name][ledger]
	for range n {
		entries = append(entries, fmt.Sprintf("%-100s", fmt.Sprint(s.id, s.history, ledger, len(entries))))
	}
	s.topics[name][ledger] = entries
}

func (s *fakeSource) snapshot() model {
	copied := model{}
	for name, ledgers := range s.topics {
		copied[name] = maps.Clone(ledgers)
	}
	return copied
}

func (s *fakeSource) call(work func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fail != nil {
		if err := s.fail(); err != nil {
			return err
		}
	}
	work()
	return nil
}

func (s *fakeSource) Begin(_ context.Context, id string, _ backup.Scope) (backup.Cluster, error) {
	return backup.Cluster{Version: backup.Version, ID: s.id, Name: "fake"}, s.call(func() { s.pins[id] = true })
}

func (s *fakeSource) Renew(context.Context, string) error { return s.call(func() {}) }

func (s *fakeSource) End(_ context.Context, id string) error {
	return s.call(func() { delete(s.pins, id) })
}

func (s *fakeSource) Catalog(_ context.Context, scope backup.Scope, visit func(backup.Item) error) error {
	err, seen := s.call(func() {}), map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(s.topics)) {
		path := strings.Split(strings.TrimPrefix(name, "persistent://"), "/")
		namespace := path[0] + "/" + path[1]
		if scope.GroupLogsOnly || len(scope.Namespaces) > 0 && !slices.Contains(scope.Namespaces, namespace) {
			continue
		}
		for _, item := range []backup.Item{{Kind: backup.KindTenant, Name: path[0]}, {Kind: backup.KindNamespace, Name: namespace}, {Kind: backup.KindTopic, Name: name}} {
			if item.ID = item.Name; err == nil && !seen[item.ID] {
				seen[item.ID], err = true, visit(item)
			}
		}
	}
	return err
}

func (s *fakeSource) Points(_ context.Context, _ string, partitions []backup.Partition, visit func(backup.Point) error) error {
	err := s.call(func() {})
	for i := 0; i < len(partitions) && err == nil; i++ {
		point, ledgers := backup.Point{Partition: partitions[i]}, s.topics[partitions[i].Topic]
		for _, id := range slices.Sorted(maps.Keys(ledgers)) {
			n := int64(len(ledgers[id]))
			point.Segments = append(point.Segments, backup.Ledger{ID: id, Record: []byte(s.history), Entries: n, Bytes: 100 * n})
		}
		err = visit(point)
	}
	return err
}

func (s *fakeSource) Schemas(context.Context, []string, func(backup.Schemas) error) error {
	return s.call(func() {})
}

func (s *fakeSource) ReadRun(_ context.Context, id string, run backup.Run) (io.ReadCloser, error) {
	var object bytes.Buffer
	var failure error
	err := s.call(func() {
		if !s.pins[id] {
			failure = backup.ErrLapsed
			return
		}
		if run.Last > run.First {
			s.read += int(run.Last - run.First + 1)
		}
		w := tier.NewWriter(&object, tier.Header{Ledger: run.Ledger, First: run.First})
		for _, ledgers := range s.topics {
			for entry := run.First; ledgers[run.Ledger] != nil && entry <= run.Last; entry++ {
				_ = w.Add(entry, []byte(ledgers[run.Ledger][entry])) // Finish fails too.
			}
		}
		_, failure = w.Finish()
	})
	return io.NopCloser(&object), errors.Join(err, failure)
}

// fakeTarget is a cluster that is restored into.
type fakeTarget struct {
	mu        sync.Mutex
	restoring string
	finished  bool
	topics    model
	whole     map[string]bool
	uploads   int
}

func newTarget() *fakeTarget { return &fakeTarget{topics: model{}, whole: map[string]bool{}} }

func (f *fakeTarget) BeginRestore(_ context.Context, plan backup.Plan) (backup.Begun, error) {
	resumed := f.restoring != ""
	if resumed && f.restoring != plan.Backup {
		return backup.Begun{}, backup.ErrRefused
	}
	f.restoring = plan.Backup
	for _, item := range plan.Items {
		if item.Kind == backup.KindTopic && !resumed {
			f.topics[item.Name] = map[int64][]string{}
		}
	}
	return backup.Begun{Resumed: resumed}, nil
}

func (f *fakeTarget) Missing(_ context.Context, _ string, point backup.Point) (missing backup.Missing, _ error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, l := range point.Ledgers() {
		if _, ok := f.topics[point.Topic][l.ID]; !ok {
			missing.Ledgers = append(missing.Ledgers, l.ID)
		}
	}
	return missing, nil
}

func (f *fakeTarget) RestoreLedger(_ context.Context, _ string, upload backup.Upload, objects io.Reader) error {
	var entries []string
	for _, size := range upload.Sizes {
		decoder, err := tier.NewDecoder(io.LimitReader(objects, size))
		for err == nil {
			var entry tier.Entry
			if entry, err = decoder.Next(); err == nil {
				entries = append(entries, string(entry.Payload))
			}
		}
		if !errors.Is(err, io.EOF) {
			return fmt.Errorf("%w: %s", backup.ErrUnreadable, err.Error())
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.topics[upload.Topic][upload.Ledger.ID] = entries
	f.uploads++
	return nil
}

func (f *fakeTarget) RestorePoint(ctx context.Context, id string, point backup.Point) ([]string, error) {
	if missing, _ := f.Missing(ctx, id, point); len(missing.Ledgers) > 0 {
		return nil, backup.ErrInvalid
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.whole[point.Topic] = true
	return []string{"adapted"}, nil
}

func (f *fakeTarget) RestoreTopic(_ context.Context, _ string, topic backup.Item, indexes []int) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.whole[topic.ID] || !slices.Equal(indexes, []int{-1}) {
		return backup.ErrInvalid
	}
	return nil
}

func (f *fakeTarget) FinishRestore(context.Context, string) error {
	f.restoring, f.finished = "", true
	return nil
}

func (f *fakeTarget) Restoring(context.Context) (string, error) { return f.restoring, nil }

func (f *fakeTarget) CancelRestore(context.Context, string) error {
	f.restoring, f.topics = "", model{}
	return nil
}

type rig struct {
	*testing.T
	store    *objstore.Memory
	source   *fakeSource
	warnings []string
}

func newRig(t *testing.T) *rig {
	return &rig{T: t, store: objstore.NewMemory("s3://bucket/prefix", 1), source: newSource("c1")}
}

// archive has pieces of ten entries, and parts of a few records. It takes other runs for dead.
func (r *rig) archive() *Archive {
	return New(r.store, Options{
		PieceBytes: 1010, PartBytes: 400, Ended: func(Process) bool { return true },
		Warn: func(text string) { r.warnings = append(r.warnings, text) },
	})
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) create(opts CreateOptions) Created {
	r.Helper()
	made, err := r.archive().Create(r.Context(), r.source, opts)
	r.must(err)
	return made
}

func (r *rig) list() []Backup {
	r.Helper()
	all, err := r.archive().List(r.Context())
	r.must(err)
	return all
}

// restores checks that a backup verifies, and holds exactly what it should.
func (r *rig) restores(id string, want model) {
	r.Helper()
	verified, err := r.archive().Verify(r.Context(), id)
	if err != nil || len(verified.Problems) > 0 {
		r.Fatalf("verify: %v, %v", verified.Problems, err)
	}
	target := newTarget()
	_, err = r.archive().Restore(r.Context(), target, RestoreOptions{ID: id})
	r.must(err)
	if !target.finished || !reflect.DeepEqual(target.topics, want) {
		r.Fatalf("restored %v, want %v", target.topics, want)
	}
}

// fails checks that a backup passes for whole nowhere, and returns what verify says.
func (r *rig) fails(id string) string {
	r.Helper()
	verified, err := r.archive().Verify(r.Context(), id)
	r.must(err)
	target := newTarget()
	_, err = r.archive().Restore(r.Context(), target, RestoreOptions{ID: id})
	if len(verified.Problems) == 0 || verified.State == Complete || err == nil || target.finished {
		r.Fatalf("verify gave %+v, and restore %v", verified, err)
	}
	return strings.Join(verified.Problems, "\n")
}

func (r *rig) keys(prefix string) []string {
	return slices.DeleteFunc(r.store.Keys(), func(key string) bool { return !strings.HasPrefix(key, prefix) })
}

// stopAt runs work, and stops it at its nth call to the store: as a kill would, after which
// no call works, or as Ctrl-C would. It reports whether the work got so far.
func (r *rig) stopAt(n int, kill bool, work func(context.Context) error) (reached bool, _ error) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	r.source.fail = func() error {
		if kill {
			return ctx.Err()
		}
		return nil
	}
	r.store.Inject(func(objstore.Op, string) objstore.Fault {
		if n--; n == 0 {
			cancel()
			return objstore.LoseReply
		} else if n < 0 && kill {
			return objstore.Fail
		}
		return objstore.NoFault
	})
	err := work(ctx)
	r.store.Inject(nil)
	r.source.fail = nil
	return ctx.Err() != nil, err
}
