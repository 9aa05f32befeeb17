package tier

import "context"

// BlockEnd returns the last id that shares the fate of an entry: the one before the next block.
func (r *Reader) BlockEnd(ctx context.Context, entry int64) (int64, error) {
	x, err := r.index(ctx)
	if err != nil {
		return 0, named(r.store, r.object.Key, err)
	}
	return x.through(x.find(entry)), nil
}
