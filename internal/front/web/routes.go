package web

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"geminga/internal/front/openapi"
	"geminga/internal/topics/access"
)

const (
	socketPrefix = "/ws/"
	restPrefix   = "/topics/"
	topicPath    = "{domain}/{tenant}/{namespace}/{topic}"
)

// Serves reports whether a path is one of this package's.
func Serves(path string) bool {
	return strings.HasPrefix(path, socketPrefix) || strings.HasPrefix(path, restPrefix)
}

type route struct {
	method, path string
	need         access.Need
	summary      string
	query        []string
	body, result any
	handle       func(*session) error
}

func (rt *route) isSocket() bool { return strings.HasPrefix(rt.path, socketPrefix) }

var (
	subscriptionQuery = []string{"subscriptionType", "subscriptionInitialPosition", "consumerName", "priorityLevel", "cryptoFailureAction"}
	consumerQuery     = slices.Concat(subscriptionQuery, []string{
		"subscriptionMode", "receiverQueueSize", "pullMode", "ackTimeoutMillis", "negativeAckRedeliveryDelay", "maxRedeliverCount", "deadLetterTopic", tokenParameter,
	})
	readerQuery = []string{"messageId", "readerName", "cryptoFailureAction"}
	streamQuery = []string{"maxMessages", "waitMillis"}
)

var routes = []route{{
	method: "GET", path: "/ws/v2/producer/" + topicPath, need: access.Produce, handle: (*session).produceOnSocket,
	summary: "Open a WebSocket that produces",
	query: []string{
		"producerName", "initialSequenceId", "hashingScheme", "messageRoutingMode", "sendTimeoutMillis", "maxPendingMessages",
		"compressionType", "batchingEnabled", tokenParameter,
	},
}, {
	method: "GET", path: "/ws/v2/consumer/" + topicPath + "/{subscription}", need: access.Consume, handle: (*session).consumeOnSocket,
	summary: "Open a WebSocket that consumes", query: consumerQuery,
}, {
	method: "GET", path: "/ws/v3/consumer/{subscription}", need: access.Anyone, handle: (*session).consumeOnSocket,
	summary: "Open a WebSocket that consumes from several topics, each of which needs the grant to consume",
	query:   slices.Concat(consumerQuery, []string{"topics"}),
}, {
	method: "GET", path: "/ws/v2/reader/" + topicPath, need: access.Consume, handle: (*session).readOnSocket,
	summary: "Open a WebSocket that reads", query: slices.Concat(readerQuery, []string{"receiverQueueSize", tokenParameter}),
}, {
	method: "POST", path: restPrefix + topicPath, need: access.Produce, handle: (*session).produce,
	summary: "Produce messages", query: []string{"authoritative"}, body: produceRequest{}, result: produceResponse{},
}, {
	method: "POST", path: restPrefix + topicPath + "/partitions/{partition}", need: access.Produce, handle: (*session).produce,
	summary: "Produce messages to one partition", query: []string{"authoritative"}, body: produceRequest{}, result: produceResponse{},
}, {
	method: "GET", path: restPrefix + topicPath + "/messages", need: access.Consume, handle: (*session).read,
	summary: "Read messages, one to a line", query: slices.Concat(readerQuery, streamQuery), result: delivery{},
}, {
	method: "POST", path: restPrefix + topicPath + "/subscription/{subscription}/receive", need: access.Consume, handle: (*session).consume,
	summary: "Consume messages, one to a line", query: slices.Concat(subscriptionQuery, streamQuery, []string{"acknowledge"}), result: delivery{},
}, {
	method: "POST", path: restPrefix + topicPath + "/subscription/{subscription}/acknowledge", need: access.Consume, handle: (*session).acknowledge,
	summary: "Acknowledge messages, durably", query: []string{"subscriptionType"}, body: ackRequest{},
}}

// Operations describes every route.
func Operations() (all []openapi.Operation) {
	for _, rt := range routes {
		all = append(all, openapi.Operation{Method: rt.method, Path: rt.path, Summary: rt.summary, Need: rt.need, Query: rt.query, Body: rt.body, Result: rt.result})
	}
	return all
}

// findRoute does not clean the path, which would change the names in it.
func findRoute(w http.ResponseWriter, r *http.Request) (*route, map[string]string, error) {
	segments := strings.Split(r.URL.EscapedPath(), "/")
	for i := range routes {
		switch rt, names := &routes[i], match(routes[i].path, segments); {
		case names == nil:
		case r.Method != rt.method:
			w.Header().Set("Allow", rt.method)
			return nil, nil, &failure{http.StatusMethodNotAllowed, fmt.Errorf("this route takes %s", rt.method)}
		default:
			return rt, names, nil
		}
	}
	for _, kind := range []string{"producer/", "consumer/", "reader/"} {
		if strings.HasPrefix(r.URL.Path, socketPrefix+kind) {
			return nil, nil, &failure{http.StatusNotImplemented, fmt.Errorf("the v1 paths, whose names hold a cluster, are not supported; "+
				"use /ws/v2/%spersistent/TENANT/NAMESPACE/TOPIC", kind)}
		}
	}
	return nil, nil, &failure{http.StatusNotFound, errors.New("no such route; messaging has paths such as " +
		"/ws/v2/producer/persistent/TENANT/NAMESPACE/TOPIC and /topics/persistent/TENANT/NAMESPACE/TOPIC")}
}

// match returns what the pattern's parameters stand for, or nil.
func match(pattern string, segments []string) map[string]string {
	wanted, names := strings.Split(pattern, "/"), map[string]string{}
	if len(wanted) != len(segments) {
		return nil
	}
	for i, want := range wanted {
		segment, err := url.PathUnescape(segments[i])
		if parameter := strings.Trim(want, "{}"); parameter != want && err == nil {
			names[parameter] = segment
		} else if segment != want {
			return nil
		}
	}
	return names
}
