package peer

import (
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/topic"
)

// Frontier asks a partition's owner how far it is durable, and has it loaded if need be.
var Frontier = Method[FrontierRequest, topic.Frontier]{"frontier"}

// FrontierRequest names a partition, and describes the records that the caller has read.
type FrontierRequest struct {
	Topic     catalog.ID `json:"topic"`
	Partition int        `json:"partition"`
	topic.FrontierQuery
}
