package view

// Messages is a page of one log, oldest first in whichever direction it was read.
type Messages struct {
	Messages []Message `json:"messages"`
	// Older and Newer are the parameter page of its neighbours. Older is empty at the
	// start of the log. Newer never is, since the log may grow.
	Older string `json:"older,omitempty"`
	Newer string `json:"newer"`
	// AtEnd says that the log had nothing newer.
	AtEnd bool `json:"atEnd"`
}

// Message is one message, taken out of its batch.
type Message struct {
	// ID is LEDGER:ENTRY, and within a batch LEDGER:ENTRY:INDEX.
	ID string `json:"id"`
	// Offset is Kafka's offset, and Pulsar's index.
	Offset int64 `json:"offset,string"`
	// Protocol is pulsar or kafka: the one that it was sent by.
	Protocol    string `json:"protocol"`
	Producer    string `json:"producer,omitempty"`
	SequenceID  int64  `json:"sequenceId,string"`
	PublishTime int64  `json:"publishTime"`
	EventTime   int64  `json:"eventTime,omitempty"`
	DeliverAt   int64  `json:"deliverAt,omitempty"`
	// SchemaVersion is nil if the message names none.
	SchemaVersion *int64     `json:"schemaVersion,omitempty"`
	Properties    []Property `json:"properties"`
	// PropertiesOmitted counts those that did not fit in 64 KiB.
	PropertiesOmitted int `json:"propertiesOmitted,omitempty"`
	// Key is nil if there is none, and Value if it is null.
	Key   *Payload `json:"key"`
	Value *Payload `json:"value"`
	// Opaque says why the value is shown as it was stored: it is encrypted, a chunk, or damaged.
	Opaque string `json:"opaque,omitempty"`
}

// Property is a property or a Kafka header. Those may repeat.
type Property struct {
	Key   string `json:"key"`
	Value string `json:"value"`
	// Base64 says that the value is not text, and is given so.
	Base64 bool `json:"base64,omitempty"`
}

// Payload is a key or a value, made readable.
type Payload struct {
	// Encoding says what Text is: json, text or base64.
	Encoding string `json:"encoding"`
	Text     string `json:"text"`
	// Size is the bytes of the whole payload.
	Size int `json:"size"`
	// Truncated says that Text is only the start. JSON is then not well formed.
	Truncated bool `json:"truncated,omitempty"`
	// Schema is the type of the schema that decoded it, such as AVRO.
	Schema string `json:"schema,omitempty"`
	// Problem says why its schema did not.
	Problem string `json:"problem,omitempty"`
}
