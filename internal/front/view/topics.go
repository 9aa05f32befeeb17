// Package view declares the JSON of geminga's own routes for topics, messages and
// Kafka groups, which the server writes and the commands read.
//
// A number that can pass 2^53 and names something, as a ledger's id or an offset
// does, is sent as a string. A time is in milliseconds since 1970, and 0 if unknown.
package view

// Namespaces are those that the caller may see, by name.
type Namespaces struct {
	Namespaces []Namespace `json:"namespaces"`
}

// Namespace is one of Namespaces.
type Namespace struct {
	Name string `json:"name"`
	// Topics counts those that the caller may see. A partitioned topic is one.
	Topics  int `json:"topics"`
	Bundles int `json:"bundles"`
	// Admin says that the caller is a superuser, or an admin of its tenant.
	Admin bool `json:"admin"`
}

// Topics is a page of a search.
type Topics struct {
	Topics []Topic `json:"topics"`
	// Total counts the matches on all pages.
	Total int `json:"total"`
	// Next is the parameter after of the next page, and empty on the last.
	Next string `json:"next,omitempty"`
}

// Topic is a plain topic, or all of a partitioned one.
type Topic struct {
	Name string `json:"name"`
	// Partitions is 0 for a plain topic.
	Partitions int   `json:"partitions"`
	Created    int64 `json:"created"`
}

// TopicDescription is a topic with a page of its partitions.
type TopicDescription struct {
	Topic
	Properties map[string]string `json:"properties"`
	// MayProduce and MayConsume say what the caller is granted.
	MayProduce bool `json:"mayProduce"`
	MayConsume bool `json:"mayConsume"`
	// Page has one element for a plain topic, and for the name of one partition.
	Page []Partition `json:"page"`
	// Next is the parameter from of the next page, and 0 on the last.
	Next int `json:"next,omitempty"`
}

// Partition is one log, and where it is.
type Partition struct {
	Name string `json:"name"`
	// Index is -1 for a plain topic.
	Index  int    `json:"index"`
	Bundle string `json:"bundle"`
	// Owner is the name of a broker.
	Owner string `json:"owner"`
	// Error says why the rest is unknown, or incomplete.
	Error string `json:"error,omitempty"`

	RateIn        float64 `json:"rateIn"`
	RateOut       float64 `json:"rateOut"`
	BytesRateIn   float64 `json:"bytesRateIn"`
	BytesRateOut  float64 `json:"bytesRateOut"`
	Producers     int     `json:"producers"`
	Subscriptions int     `json:"subscriptions"`
	Entries       int64   `json:"entries"`
	StorageBytes  int64   `json:"storageBytes"`
	// Backlog is the sum of its subscriptions' backlogs, in entries.
	Backlog    int64 `json:"backlog"`
	Terminated bool  `json:"terminated,omitempty"`

	// Ledgers are the newest of LedgerCount, oldest first.
	LedgerCount int      `json:"ledgerCount"`
	Ledgers     []Ledger `json:"ledgers"`
}

// Ledger is a part of a partition's log.
type Ledger struct {
	// ID is the one that message ids name.
	ID int64 `json:"id,string"`
	// State is open or closed.
	State   string `json:"state"`
	Entries int64  `json:"entries"`
	Bytes   int64  `json:"bytes"`
	// LastTime is when its last entry was stored.
	LastTime     int64 `json:"lastTime"`
	EnsembleSize int   `json:"ensembleSize"`
	WriteQuorum  int   `json:"writeQuorum"`
	AckQuorum    int   `json:"ackQuorum"`
	// Ensembles is empty once only the object store has the ledger.
	Ensembles []Ensemble `json:"ensembles"`
	Offloaded bool       `json:"offloaded"`
}

// Ensemble is the bookies that hold a ledger's entries from one on.
type Ensemble struct {
	FirstEntry int64    `json:"firstEntry"`
	Bookies    []Bookie `json:"bookies"`
}

// Bookie is a member of an Ensemble.
type Bookie struct {
	// Name is the bookie's id if it is no longer on record.
	Name string `json:"name"`
	Live bool   `json:"live"`
}
