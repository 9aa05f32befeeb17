package ledger

// CanPlace returns why a ledger with this layout could not be created now, or nil.
func (c *Client) CanPlace(q Quorums, a Affinity) error {
	_, err := c.place(CreateRequest{Quorums: q, Affinity: a})
	return err
}
