package kafka

func fetchAPIs() []api { return nil }

// fetchShared is what the connections of a server have in common.
type fetchShared struct{}

func (*fetchShared) init(*Server) {}

// fetching is the state of one connection.
type fetching struct{}

// closeFetching is called once, after the socket is closed.
func (c *conn) closeFetching() {}
