package kafka

import (
	"context"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/topics/access"
)

type describedConfig = kmsg.DescribeConfigsResponseResourceConfig

func (c *conn) describeConfigs(r request, req *kmsg.DescribeConfigsRequest) kmsg.Response {
	seen := map[configResource]bool{}
	resources := slices.DeleteFunc(req.Resources, func(asked kmsg.DescribeConfigsRequestResource) (repeat bool) {
		key := configResource{asked.ResourceType, asked.ResourceName}
		repeat, seen[key] = seen[key], true
		return repeat
	})
	build := func() kmsg.Response {
		ctx, cancel := r.bounded()
		defer cancel()
		// Tools read back what they have just set, perhaps at another broker.
		resp, finder := kmsg.NewPtrDescribeConfigsResponse(), c.topicFinder(access.TenantAdmin)
		finder.catchUp(ctx)
		for _, asked := range resources {
			configs, err := c.configsOf(ctx, &finder, asked)
			for i := range configs {
				config := &configs[i]
				if req.IncludeSynonyms {
					config.ConfigSynonyms = []kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{{Name: config.Name, Value: config.Value, Source: config.Source}}
				}
				if !req.IncludeDocumentation {
					config.Documentation = nil
				}
			}
			resp.Resources = append(resp.Resources, kmsg.DescribeConfigsResponseResource{
				ResourceType: asked.ResourceType, ResourceName: asked.ResourceName, Configs: configs,
				ErrorCode: topicAdminCode(err), ErrorMessage: messageOf(err),
			})
		}
		return resp
	}
	return c.withinCredit(r, func() (int64, func() kmsg.Response) { return configsCost(len(resources)), build })
}

func (c *conn) configsOf(ctx context.Context, finder *topicFinder, asked kmsg.DescribeConfigsRequestResource) ([]describedConfig, error) {
	switch asked.ResourceType {
	case kmsg.ConfigResourceTypeTopic:
		t, err := finder.find(ctx, asked.ResourceName, [16]byte{})
		if err != nil {
			return nil, err
		}
		layers, err := c.server.opts.Catalog.CachedPolicies(t.Scope())
		if err != nil {
			return nil, err
		}
		return c.configView(layers).describe(asked.ConfigNames), nil
	case kmsg.ConfigResourceTypeBroker:
		configs, err := c.brokerConfigs(asked.ResourceName)
		return slices.DeleteFunc(configs, func(config describedConfig) bool {
			return len(asked.ConfigNames) > 0 && !slices.Contains(asked.ConfigNames, config.Name)
		}), err
	default:
		return nil, refuseAs(kerr.InvalidRequest, "only topics and brokers have configs; resources of type %d are not supported", asked.ResourceType)
	}
}

// brokerConfigs are the defaults of a topic made now, in the connection's namespace.
func (c *conn) brokerConfigs(id string) (configs []describedConfig, _ error) {
	if err := c.server.opts.Guard.CheckCached(c.caller(), access.Superuser, access.Target{}); err != nil {
		return nil, refusal{kerr.ClusterAuthorizationFailed, err.Error()}
	}
	own := strconv.Itoa(int(c.server.opts.Broker.Self().KafkaID))
	if id == "" { // That asks for what was set for all brokers through Kafka.
		return nil, nil
	}
	if id != own {
		return nil, refuseAs(kerr.InvalidRequest, "this is broker %s; ask broker %.20q for its own configs", own, id)
	}
	layers, err := c.newTopicLayers()
	if err != nil {
		return nil, err
	}
	view := c.configView(layers)
	add := func(configName string, kind kmsg.ConfigType, value string) {
		configs = append(configs, describedConfig{
			Name: configName, Value: &value, ReadOnly: true, Source: kmsg.ConfigSourceStaticBrokerConfig, ConfigType: kind,
		})
	}
	add("auto.create.topics.enable", kmsg.ConfigTypeBoolean, strconv.FormatBool(view.inForce.AutoCreation.Allowed))
	add("broker.id", kmsg.ConfigTypeInt, own)
	add("default.replication.factor", kmsg.ConfigTypeInt, strconv.Itoa(view.inForce.Quorums.Write))
	add("delete.topic.enable", kmsg.ConfigTypeBoolean, "true")
	add("node.id", kmsg.ConfigTypeInt, own)
	add("num.partitions", kmsg.ConfigTypeInt, strconv.Itoa(defaultPartitionCount(view.inForce)))
	for i := range topicConfigs {
		if config := &topicConfigs[i]; config.ofBroker != "" {
			add(config.ofBroker, config.kind, *view.describeOne(config).Value)
		}
	}
	return configs, nil
}

// listConfigResources asks in version 0 for subscriptions to clients' metrics, of which there are none.
func (c *conn) listConfigResources(r request, req *kmsg.ListConfigResourcesRequest) kmsg.Response {
	wanted := func(kind kmsg.ConfigResourceType) bool {
		return r.version > 0 && (len(req.ResourceTypes) == 0 || slices.Contains(req.ResourceTypes, int8(kind)))
	}
	return c.withinCredit(r, func() (int64, func() kmsg.Response) {
		resp := kmsg.NewPtrListConfigResourcesResponse()
		add := func(kind kmsg.ConfigResourceType, resourceName string) {
			resp.ConfigResources = append(resp.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: resourceName, Type: int8(kind)})
		}
		if wanted(kmsg.ConfigResourceTypeTopic) {
			topics, listed := c.allTopics(access.Lookup)
			if !listed {
				return 0, func() kmsg.Response { return nil }
			}
			for i := range topics {
				add(kmsg.ConfigResourceTypeTopic, topics[i].asked.name)
			}
		}
		if wanted(kmsg.ConfigResourceTypeBroker) {
			brokers, _ := c.liveBrokers()
			for _, b := range brokers {
				add(kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(b.id)))
			}
		}
		return int64(len(resp.ConfigResources)) * listedTopicBytes, func() kmsg.Response { return resp }
	})
}
