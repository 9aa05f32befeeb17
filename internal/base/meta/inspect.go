package meta

// ViewOf returns a view of a listing, as a cache would hold it.
func ViewOf[T any](kvs []KV, decode func(KV) (T, error)) *View[T] {
	view := newView[T](len(kvs))
	view.apply((&Cache[T]{decode: decode}).decodeAll(kvs))
	return view
}
