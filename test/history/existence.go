package history

// thing is a topic, a subscription or whatever else can be created and deleted.
// A name is used for one thing only.
type thing struct{ created, doomed, deleted moment }

func (h *History) mark(name string, field func(*thing) *moment) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.things[name] == nil {
		h.things[name] = &thing{}
	}
	if at := field(h.things[name]); *at == 0 {
		*at = h.now()
	}
}

// Created records that the creation of something has been confirmed.
func (h *History) Created(name string) { h.mark(name, func(t *thing) *moment { return &t.created }) }

// Deleting records a deletion that is about to be asked for.
func (h *History) Deleting(name string) { h.mark(name, func(t *thing) *moment { return &t.doomed }) }

// Deleted records that a deletion has been confirmed.
func (h *History) Deleted(name string) { h.mark(name, func(t *thing) *moment { return &t.deleted }) }

// Restoring records that the undoing of a deletion is about to be asked for.
func (h *History) Restoring(name string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if t := h.things[name]; t != nil {
		t.deleted = 0
	}
}

// Restored records that something is back, and that no deletion of it is under way.
func (h *History) Restored(name string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if t := h.things[name]; t != nil && t.created != 0 {
		*t = thing{created: h.now()}
	}
}

// Doomed reports whether a deletion has been asked for, and is not known to be undone.
func (h *History) Doomed(name string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.things[name] != nil && h.things[name].doomed != 0
}

// Seeking records that a client is about to ask whether something exists. It
// calls answer if it is told for sure.
func (h *History) Seeking(name string) (answer func(exists bool)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	asked := h.now()
	return func(exists bool) {
		h.mu.Lock()
		defer h.mu.Unlock()
		switch t := h.things[name]; {
		case t == nil:
		case !exists && t.created != 0 && t.created < asked && t.doomed == 0:
			h.found.add(Vanished, "%s is gone, and nobody deleted it", name)
		case exists && t.deleted != 0 && t.deleted < asked:
			h.found.add(Undeleted, "%s exists after its deletion was confirmed", name)
		}
	}
}
