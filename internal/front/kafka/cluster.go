package kafka

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/topics/access"
)

// brokerEndpoints is the kind of endpoint that DescribeCluster asks for by default.
const brokerEndpoints = 1

// liveBrokers returns those that the client can reach, by id, and the controller among
// them. It adds the given ones, which may be serving without a lease (P6).
func (c *conn) liveBrokers(also ...partitionLeader) (brokers []partitionLeader, controller int32) {
	present, leader := c.server.opts.Broker.Present()
	// Any broker takes the controller's requests, so this one stands in for want of a leader.
	controller = cmp.Or(c.server.opts.Broker.Self().KafkaID, noLeader)
	for _, b := range present {
		if host, port, reachable := c.addressOf(b); reachable && b.KafkaID != 0 {
			if also = append(also, partitionLeader{id: b.KafkaID, host: host, port: port}); b.Name == leader {
				controller = b.KafkaID
			}
		}
	}
	slices.SortFunc(also, func(a, b partitionLeader) int { return cmp.Compare(a.id, b.id) })
	return slices.CompactFunc(also, func(a, b partitionLeader) bool { return a.id == b.id }), controller
}

func (c *conn) describeCluster(r request, req *kmsg.DescribeClusterRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeClusterResponse()
	if r.version >= 1 && req.EndpointType != brokerEndpoints {
		resp.ErrorCode, resp.ErrorMessage = kerr.MismatchedEndpointType.Code, new("there are no controller endpoints; use --bootstrap-server")
		return resp
	}
	brokers, controller := c.liveBrokers(c.namespaceLeaders()...)
	for _, b := range brokers {
		resp.Brokers = append(resp.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: b.id, Host: b.host, Port: b.port})
	}
	resp.EndpointType, resp.ClusterID, resp.ControllerID = brokerEndpoints, c.server.opts.ClusterID, controller
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = c.clusterOperations()
	}
	return resp
}

// namespaceLeaders returns the owners of the namespace's bundles, with or without a lease. Java's
// client looks for the leaders of DescribeTopicPartitions among DescribeCluster's brokers.
func (c *conn) namespaceLeaders() (owners []partitionLeader) {
	ns, err := c.server.opts.Catalog.CachedNamespace(c.namespace)
	if err != nil {
		return nil
	}
	for _, span := range ns.Bundles.Ranges() {
		if l := c.leaderAt(new(c.server.opts.Broker.PlacementOf(ns, span.Low))); l.id != noLeader {
			owners = append(owners, l)
		}
	}
	return owners
}

// listPartitionReassignments has none to list, since a move copies nothing.
func (c *conn) listPartitionReassignments(request, *kmsg.ListPartitionReassignmentsRequest) kmsg.Response {
	return kmsg.NewPtrListPartitionReassignmentsResponse()
}

func (c *conn) mayInNamespace(need access.Need) bool {
	return c.server.opts.Guard.CheckCached(c.caller(), need, access.OnNamespace(c.namespace)) == nil
}

func (c *conn) topicOperations(kafkaName string) int32 {
	may := func(need access.Need) bool { return c.judgeTopic(kafkaName, need) == nil }
	return operationsIf(true, kmsg.ACLOperationDescribe) |
		operationsIf(may(access.Consume), kmsg.ACLOperationRead) | operationsIf(may(access.Produce), kmsg.ACLOperationWrite) |
		operationsIf(may(access.TenantAdmin), kmsg.ACLOperationCreate, kmsg.ACLOperationDelete, kmsg.ACLOperationAlter,
			kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs)
}

func (c *conn) clusterOperations() int32 {
	return operationsIf(true, kmsg.ACLOperationDescribe, kmsg.ACLOperationIdempotentWrite) |
		operationsIf(c.mayInNamespace(access.TenantAdmin), kmsg.ACLOperationCreate) |
		operationsIf(c.mayInNamespace(access.Superuser), kmsg.ACLOperationDescribeConfigs)
}

func operationsIf(allowed bool, operations ...kmsg.ACLOperation) (bits int32) {
	if !allowed {
		return 0
	}
	for _, operation := range operations {
		bits |= 1 << operation
	}
	return bits
}
