package pulsar

import (
	"fmt"
	"strings"
	"time"

	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/topics/topic"
)

const (
	protocolVersion = int32(pb.ProtocolVersion_v21)
	// Limits on what a client says of itself, which is kept while it is attached.
	maxVersionBytes = 256
	maxInfoBytes    = 16 << 10
)

func (c *conn) handleConnect(cmd *pb.CommandConnect) error {
	if err := c.authenticate(cmd); err != nil {
		return err
	}
	if err := c.countClient(); err != nil {
		return err
	}
	version := cmd.GetClientVersion()
	c.connected, c.clientVersion = true, strings.Clone(version[:min(len(version), maxVersionBytes)])
	c.entryMetadata = c.server.opts.ExposeEntryMetadata && cmd.GetProtocolVersion() >= int32(pb.ProtocolVersion_v18) &&
		cmd.GetFeatureFlags().GetSupportsBrokerEntryMetadata()
	c.liveness.greeted.Store(true)
	c.reply(&pb.BaseCommand{Type: pb.BaseCommand_CONNECTED.Enum(), Connected: &pb.CommandConnected{
		ServerVersion:   new(c.serverVersion()),
		ProtocolVersion: new(min(cmd.GetProtocolVersion(), protocolVersion)),
		MaxMessageSize:  new(int32(c.server.opts.MaxMessageSize)),
		FeatureFlags:    &pb.FeatureFlags{SupportsTopicWatchers: new(true), SupportsGetPartitionedMetadataWithoutAutoCreation: new(true)},
	}})
	c.watchExpiry(cmd.GetFeatureFlags().GetSupportsAuthRefresh())
	return nil
}

func (c *conn) isGoClient() bool { return strings.HasPrefix(c.clientVersion, "Pulsar-Go") }

// clientInfo describes a producer or consumer of this connection.
func (c *conn) clientInfo(clientName string, metadata []*pb.KeyValue) (topic.ClientInfo, error) {
	size := len(clientName)
	for _, kv := range metadata {
		size += len(kv.GetKey()) + len(kv.GetValue()) + 1
	}
	if size > maxInfoBytes {
		return topic.ClientInfo{}, fmt.Errorf("%w: a client's name and properties take %d bytes, over the limit of %d", topic.ErrNotAllowed, size, maxInfoBytes)
	}
	return topic.ClientInfo{
		Name: clientName, Address: c.clientAddress(), Version: c.clientVersion,
		Metadata: toMap(metadata), Since: time.Now(),
	}, nil
}

func toMap(pairs []*pb.KeyValue) map[string]string {
	if len(pairs) == 0 {
		return nil
	}
	m := make(map[string]string, len(pairs))
	for _, kv := range pairs {
		m[kv.GetKey()] = kv.GetValue()
	}
	return m
}
