package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"testing"
)

// position is the part of a message id that the server assigns.
type position struct{ ledger, entry int64 }

func (p position) compare(q position) int {
	return cmp.Or(cmp.Compare(p.ledger, q.ledger), cmp.Compare(p.entry, q.entry))
}

func (p position) String() string { return fmt.Sprintf("%d:%d", p.ledger, p.entry) }

// outcome is what a producer was told of one message. A message that failed may
// or may not have been stored.
type outcome struct {
	receipt position
	err     error
}

// unsent is the number of a message whose bytes no producer sent.
const unsent = -1

// delivery is a message as it was read.
type delivery struct {
	number int
	at     position
}

// history is all that the clients of one topic have seen.
type history struct {
	// sent is indexed by message number.
	sent []outcome
	// consumed is what a consumer got along the way.
	consumed []delivery
	// mayRepeat is set once the producer has had cause to reconnect, and so to
	// send again what it had no receipt for.
	mayRepeat bool
}

// check compares the history with a reading of the whole topic (P1, P2, P8).
func (h history) check(log []delivery) error {
	if err := h.checkOrder(log); err != nil {
		return err
	}
	stored := map[delivery]bool{}
	for _, d := range log {
		stored[d] = true
	}
	last := position{-1, -1}
	for number, o := range h.sent {
		switch {
		case o.err != nil:
			continue
		case !stored[delivery{number, o.receipt}]:
			return fmt.Errorf("message %d was confirmed at %v, and is not there", number, o.receipt)
		case o.receipt.compare(last) <= 0:
			return fmt.Errorf("message %d was confirmed at %v, and an earlier one at %v", number, o.receipt, last)
		}
		last = o.receipt
	}
	for _, d := range h.consumed {
		if !stored[d] {
			return fmt.Errorf("a consumer got message %d at %v, which is not there", d.number, d.at)
		}
	}
	return nil
}

func (h history) checkOrder(log []delivery) error {
	stored, highest := map[int]position{}, -1
	last := position{-1, -1}
	for _, d := range log {
		earlier, seen := stored[d.number]
		follows := d.at == position{last.ledger, last.entry + 1} || d.at.ledger > last.ledger && d.at.entry == 0
		switch {
		case d.number == unsent || d.number >= len(h.sent):
			return fmt.Errorf("the message at %v was never sent", d.at)
		case !follows:
			return fmt.Errorf("%v comes straight after %v", d.at, last)
		case seen && !h.mayRepeat:
			return fmt.Errorf("message %d, with a receipt for %v, is stored at %v and stored again at %v", d.number, h.sent[d.number].receipt, earlier, d.at)
		case !seen && d.number < highest:
			return fmt.Errorf("message %d, at %v, comes after message %d", d.number, d.at, highest)
		}
		stored[d.number], highest, last = d.at, max(highest, d.number), d.at
	}
	return nil
}

func TestCheckerFindsEachKindOfFault(t *testing.T) {
	at := func(number int, ledger, entry int64) delivery { return delivery{number, position{ledger, entry}} }
	first, failed, last := at(0, 5, 0), at(1, 5, 1), at(2, 7, 0)
	sent := []outcome{{receipt: first.at}, {err: errors.New("timed out")}, {receipt: last.at}}
	for name, test := range map[string]struct {
		history
		log  []delivery
		want string
	}{
		"failed and stored":  {history{sent: sent}, []delivery{first, failed, last}, ""},
		"failed and absent":  {history{sent: sent}, []delivery{first, last}, ""},
		"sent again":         {history{sent: sent, mayRepeat: true}, []delivery{first, at(2, 5, 1), last}, ""},
		"repeated":           {history{sent: sent}, []delivery{first, at(2, 5, 1), last}, "stored again"},
		"lost":               {history{sent: sent}, []delivery{first}, "message 2 was confirmed"},
		"moved":              {history{sent: sent}, []delivery{first, at(2, 8, 0)}, "message 2 was confirmed"},
		"reordered":          {history{sent: sent}, []delivery{first, last, at(1, 7, 1)}, "comes after"},
		"gap":                {history{sent: sent}, []delivery{first, at(1, 5, 2), last}, "straight after"},
		"damaged":            {history{sent: sent}, []delivery{first, at(unsent, 5, 1), last}, "never sent"},
		"invented":           {history{sent: sent}, []delivery{first, last, at(3, 7, 1)}, "never sent"},
		"seen and then gone": {history{sent: sent, consumed: []delivery{failed}}, []delivery{first, last}, "a consumer got"},
		"receipts crossed": {
			history{sent: []outcome{{receipt: position{5, 2}}, {receipt: failed.at}}, mayRepeat: true},
			[]delivery{first, failed, at(0, 5, 2)}, "an earlier one",
		},
	} {
		if err := test.check(test.log); (err == nil) != (test.want == "") || !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}
