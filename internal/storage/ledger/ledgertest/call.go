package ledgertest

import (
	"context"
	"slices"

	"geminga/internal/base/wire/bookiewire"
)

// Kind is a method of bookiewire.Bookie. Where a list of kinds is empty, it
// means all of them.
type Kind int

// The kinds of call.
const (
	Add Kind = iota
	Read
	Fence
	Delete
	List
	kindCount
)

func (k Kind) String() string { return [...]string{"add", "read", "fence", "delete", "list"}[k] }

func orAll(kinds []Kind) []Kind {
	if len(kinds) == 0 {
		return []Kind{Add, Read, Fence, Delete, List}
	}
	return kinds
}

// rule says what happens to new calls of one kind. The zero value answers them.
type rule struct {
	holdRequest, holdReply bool
	err                    error
}

// Call is a call that a bookie has not answered. It stays held after its caller
// gives up, and can still take effect, as a late message does.
type Call struct {
	Kind   Kind
	Ledger int64
	Add    bookiewire.Add  // If Kind is Add.
	Read   bookiewire.Read // If Kind is Read.

	bookie *Bookie
	effect func() error
	reply  func(error)

	// Guarded by bookie.mu.
	applied, answered bool
	result            error
}

// Hold makes new calls wait before they take effect.
func (b *Bookie) Hold(kinds ...Kind) { b.setRule(rule{holdRequest: true}, kinds) }

// HoldReplies lets new calls take effect, and makes their replies wait.
func (b *Bookie) HoldReplies(kinds ...Kind) { b.setRule(rule{holdReply: true}, kinds) }

// Fail answers held calls with err, and new ones too, until Release. A call
// whose reply was held has taken effect; the others have none.
func (b *Bookie) Fail(err error, kinds ...Kind) {
	b.setRule(rule{err: err}, kinds)
	for _, call := range b.Held(kinds...) {
		call.Fail(err)
	}
}

// Release ends holding and failing, and answers held calls in order.
func (b *Bookie) Release(kinds ...Kind) {
	b.setRule(rule{}, kinds)
	for _, call := range b.Held(kinds...) {
		call.Release()
	}
}

// Held returns the calls that wait, in order of arrival.
func (b *Bookie) Held(kinds ...Kind) []*Call {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(b.held), func(c *Call) bool {
		return !slices.Contains(orAll(kinds), c.Kind)
	})
}

func (b *Bookie) setRule(r rule, kinds []Kind) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, kind := range orAll(kinds) {
		b.rules[kind] = r
	}
}

func (b *Bookie) receive(call *Call) {
	call.bookie = b
	b.mu.Lock()
	r := b.rules[call.Kind]
	if r.holdReply {
		call.applyLocked()
	}
	hold := r.holdRequest || r.holdReply
	if hold {
		b.held = append(b.held, call)
	}
	b.mu.Unlock()
	if !hold {
		call.answer(r.err)
	}
}

func (b *Bookie) await(ctx context.Context, call *Call) error {
	reply := make(chan error, 1)
	call.reply = func(err error) { reply <- err }
	b.receive(call)
	select {
	case err := <-reply:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Apply lets the call take effect, and keeps its reply waiting.
func (c *Call) Apply() {
	c.bookie.mu.Lock()
	defer c.bookie.mu.Unlock()
	c.applyLocked()
}

// Release lets the call take effect, if it has not, and answers it.
func (c *Call) Release() { c.answer(nil) }

// Fail answers the call with err, whether or not it took effect.
func (c *Call) Fail(err error) { c.answer(err) }

func (c *Call) applyLocked() {
	if !c.applied && !c.answered {
		c.applied, c.result = true, c.effect()
	}
}

// answer replies once: with err, or if that is nil, with the call's own result.
func (c *Call) answer(err error) {
	b := c.bookie
	b.mu.Lock()
	if err == nil {
		c.applyLocked()
		err = c.result
	}
	repeated := c.answered
	c.answered = true
	b.held = slices.DeleteFunc(b.held, func(held *Call) bool { return held == c })
	b.mu.Unlock()
	if !repeated {
		c.reply(err)
	}
}
