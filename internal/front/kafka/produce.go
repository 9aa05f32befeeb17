package kafka

func produceAPIs() []api { return nil }

// produceShared is what the connections of a server have in common.
type produceShared struct{}

func (*produceShared) init(*Server) {}

// producing is the state of one connection.
type producing struct{}

// flushProduced is called whenever the connection is about to wait.
func (c *conn) flushProduced() {}

// closeProducing is called once, after the socket is closed.
func (c *conn) closeProducing() {}
