package kafka

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const maxSoftwareBytes = 256

func (c *conn) apiVersions(_ request, req *kmsg.ApiVersionsRequest) kmsg.Response {
	software := strings.TrimSpace(req.ClientSoftwareName + " " + req.ClientSoftwareVersion)
	c.software = strings.Clone(software[:min(len(software), maxSoftwareBytes)])
	resp := kmsg.NewPtrApiVersionsResponse()
	for _, a := range c.server.apis.sorted() {
		resp.ApiKeys = append(resp.ApiKeys, a.advertised())
	}
	return resp
}

// usesLibrdkafka reports whether the client has named that library, or one built on it.
func (c *conn) usesLibrdkafka() bool {
	return strings.Contains(c.software, "rdkafka") || strings.HasPrefix(c.software, "confluent-kafka")
}

func (a api) advertised() kmsg.ApiVersionsResponseApiKey {
	return kmsg.ApiVersionsResponseApiKey{ApiKey: a.key, MinVersion: a.oldest, MaxVersion: a.newest}
}

// oldestForm is a response that is sent as version 0, whichever was asked for.
type oldestForm struct{ kmsg.Response }

// unsupportedAPIVersions tells a newer client which version to ask again with.
func unsupportedAPIVersions(a api) kmsg.Response {
	resp := kmsg.NewPtrApiVersionsResponse()
	resp.ErrorCode, resp.ApiKeys = kerr.UnsupportedVersion.Code, []kmsg.ApiVersionsResponseApiKey{a.advertised()}
	return oldestForm{resp}
}
