package bookienet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"geminga/internal/base/memnet"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookienet/codec"
	"geminga/internal/storage/ledger/ledgertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	clusterID = "cluster-1"
	bookieID  = "bookie-1"
)

// direction holds the faults of the bytes that go one way.
type direction struct {
	lost atomic.Bool
	// flipIn, if positive, counts down the bytes to one that has a bit flipped.
	flipIn atomic.Int64
	// perByte is how long a byte takes.
	perByte atomic.Int64
}

func (d *direction) carry(p []byte) {
	time.Sleep(time.Duration(d.perByte.Load() * int64(len(p))))
	if left := d.flipIn.Add(-int64(len(p))); left <= 0 && left > -int64(len(p)) {
		p[int64(len(p))+left-1] ^= 1
	}
}

// faultyConn is a client's end of a connection.
type faultyConn struct {
	net.Conn
	up, down *direction
}

func (c faultyConn) Write(p []byte) (int, error) {
	if c.up.lost.Load() {
		return len(p), nil
	}
	p = slices.Clone(p)
	c.up.carry(p)
	return c.Conn.Write(p)
}

func (c faultyConn) Read(p []byte) (int, error) {
	for {
		n, err := c.Conn.Read(p)
		if err != nil || !c.down.lost.Load() {
			c.down.carry(p[:n])
			return n, err
		}
	}
}

// rig is a bookie, its server, a client, and the network between them.
type rig struct {
	*testing.T
	bookie   *ledgertest.Bookie
	server   *Server
	client   *Client
	up, down direction
	tcp      bool

	mu      sync.Mutex
	address string
	network memnet.Network
	starts  int
}

// inBubble runs a test on in-memory connections and a fake clock.
func inBubble(t *testing.T, opts ServerOptions, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) { test(newRig(t, opts, false)) })
}

// onBoth runs a test in a bubble, and again over loopback TCP.
func onBoth(t *testing.T, opts ServerOptions, test func(*rig)) {
	t.Run("pipes", func(t *testing.T) { inBubble(t, opts, test) })
	t.Run("tcp", func(t *testing.T) { test(newRig(t, opts, true)) })
}

func newRig(t *testing.T, opts ServerOptions, tcp bool) *rig {
	r := &rig{T: t, bookie: ledgertest.NewBookie(), tcp: tcp}
	r.start(opts)
	r.client = r.newClient(ClientOptions{})
	return r
}

// start serves the bookie at a new address.
func (r *rig) start(opts ServerOptions) {
	opts.ClusterID, opts.ID = clusterID, bookieID
	if opts.Bookie == nil {
		opts.Bookie = r.bookie
	}
	r.server = NewServer(opts)
	r.Cleanup(r.server.Close)
	go r.server.Serve(r.listen())
}

func (r *rig) listen() net.Listener {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tcp {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		r.ok(err)
		r.address = listener.Addr().String()
		return listener
	}
	r.address = fmt.Sprint("pipe-", r.starts)
	r.starts++
	return r.network.Listen(r.address)
}

func (r *rig) currentAddress() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.address
}

// kill stops the server, and takes its address away, which others may now use.
func (r *rig) kill() {
	r.mu.Lock()
	if r.tcp {
		r.address = ""
	}
	r.mu.Unlock()
	r.server.Close()
}

func (r *rig) dialPipe(ctx context.Context, address string) (net.Conn, error) {
	conn, err := r.network.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	return faultyConn{conn, &r.up, &r.down}, nil
}

func (r *rig) newClient(opts ClientOptions) *Client {
	if opts.ClusterID == "" {
		opts.ClusterID = clusterID
	}
	if opts.ID == "" {
		opts.ID = bookieID
	}
	if opts.Address = r.currentAddress; !r.tcp {
		opts.Dial = r.dialPipe
	}
	c := NewClient(opts)
	r.Cleanup(c.Close)
	return c
}

// peer is one end of a connection that a test works by hand.
type peer struct {
	net.Conn
	*codec.Reader
	out *codec.Writer
}

func (r *rig) newPeer(conn net.Conn) peer {
	r.Cleanup(func() { _ = conn.Close() })
	return peer{conn, codec.NewReader(conn), codec.NewWriter(conn, func(int) {})}
}

func (r *rig) dialRaw() peer {
	conn, err := r.dialPipe(r.Context(), r.currentAddress())
	r.ok(err)
	return r.newPeer(conn)
}

func (r *rig) dialLane(on lane) peer {
	p := r.dialRaw()
	r.ok(p.out.Handshake(&codec.Message{Kind: codec.Hello, Lane: uint8(on), Cluster: clusterID, Bookie: bookieID}))
	if m, err := p.Handshake(); err != nil || m.Kind != codec.Welcome {
		r.Fatalf("handshake: %+v, %v", m, err)
	}
	return p
}

// acceptLane plays the server's part in a handshake.
func (r *rig) acceptLane(listener net.Listener) peer {
	conn, err := listener.Accept()
	r.ok(err)
	p := r.newPeer(conn)
	_, err = p.Handshake()
	r.ok(err)
	r.ok(p.out.Handshake(&codec.Message{Kind: codec.Welcome, Limit: 1 << 20}))
	return p
}

func (p peer) send(messages ...codec.Message) error {
	for i := range messages {
		if err := p.out.Write(&messages[i]); err != nil {
			return err
		}
	}
	return p.out.Flush()
}

// receive returns the messages of the next frame that is not a heartbeat.
func (p peer) receive() (messages []codec.Message, err error) {
	for len(messages) == 0 {
		header, err := p.Header(codec.MaxFrame)
		if err != nil {
			return nil, err
		}
		frame, err := p.Body(header)
		if err != nil {
			return nil, err
		}
		for m := (codec.Message{}); frame.Next(&m); {
			messages = append(messages, m)
		}
		if frame.Err() != nil {
			return nil, frame.Err()
		}
	}
	return messages, nil
}

// entries returns sealed entries with consecutive ids and distinct payloads.
func entries(ledger, first int64, count, size int) []bookiewire.Entry {
	list := make([]bookiewire.Entry, count)
	for i := range list {
		id, payload := first+int64(i), make([]byte, size)
		for j := 0; j < size; j += 97 {
			payload[j] = byte(ledger + id + int64(j))
		}
		list[i] = bookiewire.Entry{Ledger: ledger, ID: id, LAC: id - 1, Length: (id + 1) * int64(size), Payload: payload}
		list[i].Seal()
	}
	return list
}

func plain(ledger, first int64, count, size int) bookiewire.Add {
	return bookiewire.Add{Entries: entries(ledger, first, count, size)}
}

// add returns a channel that yields the answer. A second answer panics.
func add(b bookiewire.Bookie, req bookiewire.Add) <-chan error {
	result := make(chan error, 1)
	b.Add(req, func(err error) {
		result <- err
		close(result)
	})
	return result
}

func async(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

func (r *rig) read(c *Client, req bookiewire.Read) <-chan error {
	return async(func() error { _, err := c.Read(r.Context(), req); return err })
}

func (r *rig) fence(c *Client, ledger int64) <-chan error {
	return async(func() error { _, err := c.Fence(r.Context(), ledger); return err })
}

// now returns an answer that must come without the bubble's clock moving.
func (r *rig) now(result <-chan error) error {
	r.Helper()
	synctest.Wait()
	if len(result) == 0 {
		r.Fatal("the call is still waiting")
	}
	return <-result
}

func (r *rig) waiting(result <-chan error) {
	r.Helper()
	synctest.Wait()
	if len(result) > 0 {
		r.Fatalf("the call should be waiting, and returned %v", <-result)
	}
}

func (r *rig) until(what string, holds func() bool) {
	r.Helper()
	for range 20_000 {
		if holds() {
			return
		}
		time.Sleep(time.Millisecond)
	}
	r.Fatalf("gave up waiting until %s", what)
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// fails checks that err is of that kind and of no other, and has the words.
func (r *rig) fails(err, kind error, words ...string) {
	r.Helper()
	for _, k := range []error{
		bookiewire.ErrAbsent, bookiewire.ErrFenced, bookiewire.ErrDamaged, bookiewire.ErrFull, bookiewire.ErrUnavailable,
		context.Canceled,
	} {
		if errors.Is(err, k) != errors.Is(kind, k) {
			r.Fatalf("got %v, want an error of just the kind %q", err, kind)
		}
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			r.Fatalf("%q does not say %q", err, word)
		}
	}
}

func (r *rig) same(got, want []bookiewire.Entry) {
	r.Helper()
	if !slices.EqualFunc(got, want, func(a, b bookiewire.Entry) bool {
		return a.Ledger == b.Ledger && a.ID == b.ID && a.LAC == b.LAC && a.Length == b.Length &&
			a.Checksum == b.Checksum && string(a.Payload) == string(b.Payload)
	}) {
		r.Fatalf("got %d entries that differ from the %d wanted", len(got), len(want))
	}
}

func equal[T comparable](r *rig, what string, got, want T) {
	r.Helper()
	if got != want {
		r.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
