package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/topics/policy"
)

// configResource is something that has configs.
type configResource struct {
	kind kmsg.ConfigResourceType
	name string
}

// alteration is what a request does to one resource, and how that ended.
type alteration struct {
	configResource
	edits []configEdit
	err   error
}

var errNotATopic = refusal{kerr.InvalidRequest,
	"only topics' configs can be altered; change a broker's settings in its configuration, or through the REST API"}

func (c *conn) alterConfigs(r request, req *kmsg.AlterConfigsRequest) kmsg.Response {
	asked := make([]alteration, len(req.Resources))
	for i, resource := range req.Resources {
		asked[i].configResource = configResource{resource.ResourceType, resource.ResourceName}
		for _, config := range resource.Configs {
			e := configEdit{name: config.Name, op: kmsg.IncrementalAlterConfigOpSet, value: config.Value}
			if e.value == nil {
				e.op = kmsg.IncrementalAlterConfigOpDelete
			}
			asked[i].edits = append(asked[i].edits, e)
		}
	}
	resp := kmsg.NewPtrAlterConfigsResponse()
	for _, a := range c.alter(r, asked, true, req.ValidateOnly) {
		resp.Resources = append(resp.Resources, kmsg.AlterConfigsResponseResource{
			ResourceType: a.kind, ResourceName: a.name, ErrorCode: topicAdminCode(a.err), ErrorMessage: messageOf(a.err),
		})
	}
	return resp
}

func (c *conn) incrementalAlterConfigs(r request, req *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	asked := make([]alteration, len(req.Resources))
	for i, resource := range req.Resources {
		asked[i].configResource = configResource{resource.ResourceType, resource.ResourceName}
		for _, config := range resource.Configs {
			asked[i].edits = append(asked[i].edits, configEdit{config.Name, config.Op, config.Value})
		}
	}
	resp := kmsg.NewPtrIncrementalAlterConfigsResponse()
	for _, a := range c.alter(r, asked, false, req.ValidateOnly) {
		resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource{
			ResourceType: a.kind, ResourceName: a.name, ErrorCode: topicAdminCode(a.err), ErrorMessage: messageOf(a.err),
		})
	}
	return resp
}

// alter returns each resource's outcome. With replace, the edits are all that a topic is to set.
func (c *conn) alter(r request, asked []alteration, replace, validateOnly bool) (outcomes []alteration) {
	var changes []*topicChange
	for _, a := range asked {
		if a.kind != kmsg.ConfigResourceTypeTopic {
			outcomes = append(outcomes, alteration{configResource: a.configResource, err: errNotATopic})
			continue
		}
		changes = append(changes, &topicChange{asked: topicRef{name: a.name}, apply: func(ctx context.Context, t kafkaTopic) (any, error) {
			return showEdits(a.edits), c.alterTopic(ctx, t, a.edits, replace, validateOnly)
		}})
	}
	for _, change := range (topicAdmin{why: "Set a topic's Kafka configs", validateOnly: validateOnly}).run(c, r, changes) {
		outcomes = append(outcomes, alteration{configResource: configResource{kmsg.ConfigResourceTypeTopic, change.asked.name}, err: change.err})
	}
	return outcomes
}

func (c *conn) alterTopic(ctx context.Context, t kafkaTopic, edits []configEdit, replace, validateOnly bool) error {
	opts := &c.server.opts
	layers, err := opts.Catalog.CachedPolicies(t.Scope())
	if err != nil {
		return err
	}
	// A concurrent change makes the catalog call this again, with what the topic then sets.
	var refused error
	change := func(old *policy.Overrides) (own *policy.Overrides) {
		view, all := c.configView(append(slices.Clone(layers[:len(layers)-1]), old)), edits
		if replace {
			all = view.withResets(edits)
		}
		if own, refused = view.edited(all, byDefault); refused != nil || !view.differs(own) {
			return old
		}
		return own
	}
	if validateOnly {
		err = opts.Catalog.CheckPolicies(ctx, layers, change(layers.Own()))
	} else {
		err = opts.Broker.ChangePolicies(ctx, t.Scope(), change)
	}
	if refused != nil {
		return refused
	}
	return err
}
