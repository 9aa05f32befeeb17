package dispatch

import (
	"iter"
	"sync"
)

// holding is an entry that a consumer has been sent and has not acknowledged.
type holding struct {
	consumer *Consumer
	messages int32
	slot     slot
}

// pageSize trades the cost of a lookup against the waste around a lone holding.
const pageSize = 16

// holdings maps ordinals to their holdings. Entries are sent, and mostly
// acknowledged, in order, so it keeps them in pages and remembers the last one used.
type holdings struct {
	pages map[int64]*page
	last  *page
}

// emptyPages spares a steady flow an allocation for each page, and an idle subscription the memory.
var emptyPages = sync.Pool{New: func() any { return new(page) }}

type page struct {
	number int64
	used   int
	at     [pageSize]holding // Those with no consumer are free.
}

func (h *holdings) find(ordinal int64) *page {
	if number := ordinal / pageSize; h.last == nil || h.last.number != number {
		h.last = h.pages[number]
	}
	return h.last
}

func (h *holdings) get(ordinal int64) (held holding, ok bool) {
	if p := h.find(ordinal); p != nil && ordinal >= 0 {
		held = p.at[ordinal%pageSize]
	}
	return held, held.consumer != nil
}

func (h *holdings) set(ordinal int64, held holding) {
	p := h.find(ordinal)
	if p == nil {
		p = emptyPages.Get().(*page)
		if h.pages == nil {
			h.pages = map[int64]*page{}
		}
		p.number = ordinal / pageSize
		h.pages[p.number], h.last = p, p
	}
	if p.at[ordinal%pageSize].consumer == nil {
		p.used++
	}
	p.at[ordinal%pageSize] = held
}

// remove takes away a holding that exists.
func (h *holdings) remove(ordinal int64) {
	p := h.find(ordinal)
	p.at[ordinal%pageSize] = holding{}
	if p.used--; p.used == 0 {
		delete(h.pages, p.number)
		h.last = nil
		emptyPages.Put(p)
	}
}

// all visits the holdings in no order. The visitor may remove the one that it is given.
func (h *holdings) all() iter.Seq2[int64, holding] {
	return func(yield func(int64, holding) bool) {
		for number, p := range h.pages {
			at := p.at // Once emptied, the page may be another dispatcher's.
			for i, held := range at {
				if held.consumer != nil && !yield(number*pageSize+int64(i), held) {
					return
				}
			}
		}
	}
}
