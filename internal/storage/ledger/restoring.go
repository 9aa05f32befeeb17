package ledger

// CanPlace returns why a ledger with this layout could not be created now, or nil.
func (c *Client) CanPlace(q Quorums, a Affinity) error {
	_, err := c.place(CreateRequest{Quorums: q, Affinity: a})
	return err
}

// Add is Append for one entry that comes from no object.
func (im *Importer) Add(payload []byte) error { return im.add(payload) }

// Skip records that the entries from the next through an id are lost, and their loss accepted.
func (im *Importer) Skip(through int64) error { return im.skip(span{im.next, through}) }
