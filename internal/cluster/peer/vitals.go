package peer

// Vitals returns a broker's traffic of the last moments.
var Vitals = Method[None, Traffic]{"vitals"}

// Traffic is the work of a broker's loaded partitions. Rates are per second.
type Traffic struct {
	RateIn       float64 `json:"rateIn"`
	RateOut      float64 `json:"rateOut"`
	BytesRateIn  float64 `json:"bytesRateIn"`
	BytesRateOut float64 `json:"bytesRateOut"`
	// Confirms counts a sample of the adds of those moments, by how long they took.
	Confirms  []Bucket `json:"confirms"`
	Backlog   int64    `json:"backlog"`
	Loaded    int      `json:"loaded"`
	Producers int64    `json:"producers"`
	Consumers int64    `json:"consumers"`
}

// Bucket counts all that took at most some time. Buckets are listed with that rising.
type Bucket struct {
	Seconds float64 `json:"seconds"`
	Count   uint64  `json:"count"`
}
