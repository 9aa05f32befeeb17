package objstore

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"geminga/internal/base/sleep"
)

// Fault is a way in which a call to a Memory goes wrong.
type Fault uint8

// The faults. The first three change nothing.
const (
	NoFault Fault = iota
	// Fail answers ErrUnavailable. A Put leaves an unfinished upload, as a crash would.
	Fail
	// Throttle answers ErrThrottled.
	Throttle
	// Hang answers ErrUnavailable after DefaultPatience.
	Hang
	// LoseReply carries out the call, and answers ErrUnavailable.
	LoseReply
	// LandLate answers ErrUnavailable, and carries out a Put or Delete LateBy afterwards.
	// No upload is listed meanwhile, as with a small object's one request.
	LandLate
	// Garble flips a bit in what a Get returns, or in what a Put stores, and reports nothing.
	Garble
	// Vanish loses the object that a Put stores or a Get asks for, and reports nothing more.
	Vanish
)

// LateBy is how long a write that lands late is under way.
const LateBy = 10 * time.Second

// Memory is a Store for tests, which goes wrong on request. It retries nothing, and
// has no goroutine or timer between calls, so it works in a synctest bubble.
type Memory struct {
	url string

	mu      sync.Mutex
	random  *rand.Rand
	objects map[string][]byte // A value never changes.
	uploads map[string]Upload
	started int
	late    []lateWrite // In order of time.
	inject  func(Op, string) Fault
	latency time.Duration
	calls   map[Op]int
}

type lateWrite struct {
	at    time.Time
	apply func() error
}

// NewMemory returns an empty store that claims to be at a URL. The seed decides its chances.
func NewMemory(url string, seed uint64) *Memory {
	return &Memory{
		url: url, random: rand.New(rand.NewPCG(seed, 0)),
		objects: map[string][]byte{}, uploads: map[string]Upload{}, calls: map[Op]int{},
	}
}

// Inject has choose pick the fault of each later call, and nil heals the store. Calls
// of choose come one at a time, and must neither block nor use the store.
func (m *Memory) Inject(choose func(op Op, key string) Fault) {
	defer m.lock()()
	m.inject = choose
}

// InjectByChance gives each later call that chance of one of some faults.
func (m *Memory) InjectByChance(chance float64, faults ...Fault) {
	m.Inject(func(Op, string) Fault {
		if len(faults) == 0 || m.random.Float64() >= chance {
			return NoFault
		}
		return faults[m.random.IntN(len(faults))]
	})
}

// SetLatency delays each later call.
func (m *Memory) SetLatency(d time.Duration) {
	defer m.lock()()
	m.latency = d
}

// Calls counts the calls of one kind so far.
func (m *Memory) Calls(op Op) int {
	defer m.lock()()
	return m.calls[op]
}

// Keys returns the keys of all objects, in order, whatever the faults.
func (m *Memory) Keys() []string {
	defer m.lock()()
	return slices.Sorted(maps.Keys(m.objects))
}

// Unfinished counts the unfinished uploads, and the writes that have yet to land.
func (m *Memory) Unfinished() int {
	defer m.lock()()
	return len(m.uploads) + len(m.late)
}

// Lose drops an object.
func (m *Memory) Lose(key string) {
	defer m.lock()()
	delete(m.objects, key)
}

// Flip inverts a bit of an object, counting round its end. Flipping it again mends the object.
func (m *Memory) Flip(key string, bit uint64) {
	defer m.lock()()
	if data, ok := m.objects[key]; ok {
		m.objects[key] = flipped(data, bit)
	}
}

func flipped(data []byte, bit uint64) []byte {
	data = bytes.Clone(data)
	if len(data) > 0 {
		data[bit/8%uint64(len(data))] ^= 1 << (bit % 8)
	}
	return data
}

// lock also lands the late writes that are due, which nobody could have seen sooner.
func (m *Memory) lock() (unlock func()) {
	m.mu.Lock()
	for len(m.late) > 0 && !time.Now().Before(m.late[0].at) {
		_ = m.late[0].apply() // Its caller has gone.
		m.late = m.late[1:]
	}
	return m.mu.Unlock
}

var errInjected = fmt.Errorf("%w: an injected fault", ErrUnavailable)

// call runs apply under the lock: now, later or never.
func (m *Memory) call(ctx context.Context, op Op, key string, apply func(Fault) error) error {
	unlock := m.lock()
	m.calls[op]++
	fault, latency := NoFault, m.latency
	if m.inject != nil {
		fault = m.inject(op, key)
	}
	unlock()
	if fault == Hang {
		latency = DefaultPatience
	}
	if !sleep.For(ctx, latency) {
		return ctx.Err()
	}
	defer m.lock()()
	switch fault {
	case Fail, Hang:
		return errInjected
	case Throttle:
		return ErrThrottled
	case LoseReply:
		_ = apply(fault)
		return errInjected
	case LandLate:
		if op == OpPut || op == OpDelete {
			m.late = append(m.late, lateWrite{time.Now().Add(LateBy), func() error { return apply(fault) }})
			return errLate
		}
		return errInjected
	}
	return apply(fault)
}

var errLate = fmt.Errorf("%w, which delays the write", errInjected)

// URL implements Store.
func (m *Memory) URL() string { return m.url }

// Close implements Store. The objects stay.
func (m *Memory) Close() {}

// Prepare implements Store.
func (m *Memory) Prepare(ctx context.Context) (err error) {
	defer describe(&err, m, OpPrepare, "")
	return m.call(ctx, OpPrepare, "", func(Fault) error { return nil })
}

// Put implements Store. Its fault comes after write has run.
func (m *Memory) Put(ctx context.Context, key string, opts PutOptions, write func(io.Writer) error) (err error) {
	defer describe(&err, m, OpPut, key)
	if err := CheckKey(key); err != nil {
		return err
	}
	unlock := m.lock()
	m.started++
	id := strconv.Itoa(m.started)
	m.uploads[id] = Upload{Key: key, ID: id, Started: time.Now()}
	unlock()

	var body bytes.Buffer
	if err = write(&body); err == nil {
		err = m.call(ctx, OpPut, key, func(fault Fault) error {
			if _, ok := m.uploads[id]; !ok && fault != LandLate {
				return errAborted
			}
			delete(m.uploads, id)
			return m.store(key, body.Bytes(), opts, fault)
		})
	}
	if err != errInjected { //nolint:errorlint // errLate wraps it, and leaves no upload.
		defer m.lock()()
		delete(m.uploads, id)
	}
	return err
}

var errAborted = fmt.Errorf("%w: someone aborted the upload", ErrUnavailable)

func (m *Memory) store(key string, data []byte, opts PutOptions, fault Fault) error {
	if _, ok := m.objects[key]; ok && opts.CreateOnly {
		return ErrExists
	}
	switch fault {
	case Garble:
		m.objects[key] = flipped(data, m.random.Uint64())
	case Vanish:
		delete(m.objects, key)
	default:
		m.objects[key] = data
	}
	return nil
}

// Get implements Store.
func (m *Memory) Get(ctx context.Context, key string, offset, length int64) (_ io.ReadCloser, err error) {
	defer describe(&err, m, OpGet, key)
	if err := checkRange(key, offset, length); err != nil {
		return nil, err
	}
	var part []byte
	err = m.call(ctx, OpGet, key, func(fault Fault) error {
		if fault == Vanish {
			delete(m.objects, key)
		}
		data, ok := m.objects[key]
		if !ok {
			return ErrNotFound
		}
		end, err := rangeEnd(int64(len(data)), offset, length)
		if err != nil {
			return err
		}
		if part = data[offset:end]; fault == Garble {
			part = flipped(part, m.random.Uint64())
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return io.NopCloser(bytes.NewReader(part)), nil
}

// Stat implements Store.
func (m *Memory) Stat(ctx context.Context, key string) (object Object, err error) {
	defer describe(&err, m, OpStat, key)
	if err := CheckKey(key); err != nil {
		return Object{}, err
	}
	err = m.call(ctx, OpStat, key, func(Fault) error {
		data, ok := m.objects[key]
		if !ok {
			return ErrNotFound
		}
		object = Object{Key: key, Size: int64(len(data))}
		return nil
	})
	return object, err
}

// List implements Store.
func (m *Memory) List(ctx context.Context, prefix, after string) (page []Object, more bool, err error) {
	defer describe(&err, m, OpList, prefix)
	if err := checkPrefix(prefix); err != nil {
		return nil, false, err
	}
	err = m.call(ctx, OpList, prefix, func(Fault) error {
		for key, data := range m.objects {
			if key > after && strings.HasPrefix(key, prefix) {
				page = append(page, Object{Key: key, Size: int64(len(data))})
			}
		}
		return nil
	})
	if err != nil {
		return nil, false, err
	}
	slices.SortFunc(page, func(a, b Object) int { return strings.Compare(a.Key, b.Key) })
	return page[:min(len(page), MaxPage)], len(page) > MaxPage, nil
}

// Delete implements Store.
func (m *Memory) Delete(ctx context.Context, key string) (err error) {
	defer describe(&err, m, OpDelete, key)
	if err := CheckKey(key); err != nil {
		return err
	}
	return m.call(ctx, OpDelete, key, func(Fault) error {
		delete(m.objects, key)
		return nil
	})
}

// Uploads implements Store.
func (m *Memory) Uploads(ctx context.Context, prefix string) (uploads []Upload, err error) {
	defer describe(&err, m, OpUploads, prefix)
	if err := checkPrefix(prefix); err != nil {
		return nil, err
	}
	err = m.call(ctx, OpUploads, prefix, func(Fault) error {
		for _, id := range slices.Sorted(maps.Keys(m.uploads)) {
			if upload := m.uploads[id]; strings.HasPrefix(upload.Key, prefix) {
				uploads = append(uploads, upload)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return uploads, nil
}

// Abort implements Store.
func (m *Memory) Abort(ctx context.Context, upload Upload) (err error) {
	defer describe(&err, m, OpAbort, upload.Key)
	return m.call(ctx, OpAbort, upload.Key, func(Fault) error {
		if m.uploads[upload.ID].Key == upload.Key {
			delete(m.uploads, upload.ID)
		}
		return nil
	})
}
