package sim

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"geminga/internal/storage/objstore"
)

// objectStore is the tier's store, and all that can go wrong with it.
type objectStore struct {
	memory *objstore.Memory
	slow   hazard
	// doubt keeps a node from learning whether it has recorded an object.
	doubt hazard
	// peeking is above 0 while a check reads, which takes no time and meets no fault.
	peeking atomic.Int32

	mu      sync.Mutex
	rng     *rand.Rand
	mishaps []*mishap
	// cutOff are the keys whose writers died in mid-upload, and condemned those that a node has asked to delete.
	cutOff, condemned map[string]bool
}

// mishap gives one call in odds one of some faults.
type mishap struct {
	odds   int
	faults []objstore.Fault
}

func newObjectStore(seed uint64) *objectStore {
	s := &objectStore{
		memory: objstore.NewMemory("s3://"+tierBucket, seed), rng: rand.New(rand.NewPCG(seed, 2)),
		cutOff: map[string]bool{}, condemned: map[string]bool{},
	}
	s.memory.Inject(s.chooseFault)
	return s
}

func (s *objectStore) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (s *objectStore) chooseFault(op objstore.Op, key string) objstore.Fault {
	s.mu.Lock()
	defer s.mu.Unlock()
	if op == objstore.OpPut && s.cutOff[key] {
		delete(s.cutOff, key)
		return objstore.Fail
	}
	for _, m := range s.mishaps {
		if s.peeking.Load() == 0 && oneIn(s.rng, m.odds) {
			return pick(s.rng, m.faults...)
		}
	}
	return objstore.NoFault
}

func (s *objectStore) arm(m mishap) (disarm func()) {
	s.locked(func() { s.mishaps = append(s.mishaps, &m) })
	return func() {
		s.locked(func() { s.mishaps = slices.DeleteFunc(s.mishaps, func(other *mishap) bool { return other == &m }) })
	}
}

// objectLink is one process's way to the store. Each call takes time, and may be the process's last.
type objectLink struct {
	*objstore.Memory
	process *process
}

const coldReadMark = "a node reads from the tier"

var errProcessGone = fmt.Errorf("%w: the caller is dead", objstore.ErrUnavailable)

func (p *process) openStore(string) (objstore.Store, error) {
	return objectLink{p.machine.cluster.objects.memory, p}, nil
}

func (l objectLink) travel(ctx context.Context) error {
	c := l.process.machine.cluster
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.process.ctx, cancel)()
	sleep(ctx, 10*time.Millisecond+c.objects.slow.delay())
	l.process.sockets.thaw()
	if l.process.machine.objectTrap.step(); l.process.ctx.Err() != nil {
		return errProcessGone
	}
	return ctx.Err()
}

func objectCall[T any](ctx context.Context, l objectLink, effect func() (T, error)) (none T, _ error) {
	if err := l.travel(ctx); err != nil {
		return none, err
	}
	result, err := effect()
	if err := l.travel(ctx); err != nil {
		return none, err
	}
	return result, err
}

func (l objectLink) call(ctx context.Context, effect func() error) error {
	_, err := objectCall(ctx, l, func() (any, error) { return nil, effect() })
	return err
}

// Put leaves an unfinished upload if its process dies meanwhile.
func (l objectLink) Put(ctx context.Context, key string, opts objstore.PutOptions, write func(io.Writer) error) error {
	s := l.process.machine.cluster.objects
	return l.call(ctx, func() error {
		return l.Memory.Put(ctx, key, opts, func(w io.Writer) error {
			err := write(w)
			if err == nil {
				err = l.travel(ctx)
			}
			if l.process.ctx.Err() == nil {
				return err
			}
			s.locked(func() { s.cutOff[key] = true })
			return nil
		})
	})
}

func (l objectLink) Delete(ctx context.Context, key string) error {
	return l.call(ctx, func() error {
		l.process.machine.cluster.witness.checkDeletion(l.process.machine, key)
		return l.Memory.Delete(ctx, key)
	})
}

func (l objectLink) Abort(ctx context.Context, upload objstore.Upload) error {
	return l.call(ctx, func() error { return l.Memory.Abort(ctx, upload) })
}

func (l objectLink) Prepare(ctx context.Context) error {
	return l.call(ctx, func() error { return l.Memory.Prepare(ctx) })
}

func (l objectLink) Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	if c := l.process.machine.cluster; length != objstore.ToEnd && isReleased(c.witness.naming(key)) {
		c.log.Info(coldReadMark, "node", l.process.machine.name, "key", key)
	}
	return objectCall(ctx, l, func() (io.ReadCloser, error) { return l.Memory.Get(ctx, key, offset, length) })
}

func (l objectLink) Stat(ctx context.Context, key string) (objstore.Object, error) {
	return objectCall(ctx, l, func() (objstore.Object, error) { return l.Memory.Stat(ctx, key) })
}

func (l objectLink) Uploads(ctx context.Context, prefix string) ([]objstore.Upload, error) {
	return objectCall(ctx, l, func() ([]objstore.Upload, error) { return l.Memory.Uploads(ctx, prefix) })
}

func (l objectLink) List(ctx context.Context, prefix, after string) (page []objstore.Object, more bool, _ error) {
	err := l.call(ctx, func() (err error) {
		page, more, err = l.Memory.List(ctx, prefix, after)
		return err
	})
	return page, more, err
}
