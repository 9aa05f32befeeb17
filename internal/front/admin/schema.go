package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"

	"geminga/internal/base/name"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/schema"
)

var schemaRoutes = []route{
	on("GET", schemasPath+"/schema", access.Lookup, (*Server).getSchema, "Get the latest schema").gives(schemaResponse{}),
	on("POST", schemasPath+"/schema", access.Produce, (*Server).uploadSchema, "Add a version of the schema").
		takes(schemaPayload{}).gives(uploadResponse{}),
	on("DELETE", schemasPath+"/schema", access.TenantAdmin, (*Server).deleteSchema, "Delete the schema").query("force").gives(versionResponse{}),
	on("GET", schemasPath+"/schema/{version}", access.Lookup, (*Server).getSchema, "Get a version of the schema").gives(schemaResponse{}),
	on("GET", schemasPath+"/schemas", access.Lookup, (*Server).getAllSchemas, "Get every version of the schema").gives(schemasResponse{}),
	on("GET", schemasPath+"/metadata", access.Lookup, (*Server).getSchemaMetadata, "List the versions of the schema").gives(schemaMetadata{}),
	on("POST", schemasPath+"/version", access.Lookup, (*Server).findSchemaVersion, "Find a schema's version").
		takes(schemaPayload{}).gives(versionResponse{}),
	on("POST", schemasPath+"/compatibility", access.Lookup, (*Server).testSchema, "Test whether a schema is compatible").
		takes(schemaPayload{}).gives(compatibilityResponse{}),
}

// maxSchemaBodySize leaves room for the escapes in a definition.
const maxSchemaBodySize = 2*schema.MaxBytes + maxBodySize

// noVersion is how Pulsar says that there is none.
const noVersion schema.Version = -1

type schemaResponse struct {
	Version    schema.Version    `json:"version"`
	Type       string            `json:"type"`
	Timestamp  int64             `json:"timestamp"`
	Data       string            `json:"data"`
	Properties map[string]string `json:"properties"`
}

type versionResponse struct {
	Version schema.Version `json:"version"`
}

type uploadResponse struct {
	Version versionResponse `json:"version"`
}

type schemasResponse struct {
	Schemas []schemaResponse `json:"getSchemaResponses"`
}

type schemaPayload struct {
	Type       string            `json:"type"`
	Schema     string            `json:"schema"`
	Properties map[string]string `json:"properties"`
}

type schemaMetadata struct {
	Latest schemaPosition   `json:"info"`
	All    []schemaPosition `json:"index"`
}

// schemaPosition has ids of -1, since schemas are not kept in ledgers.
type schemaPosition struct {
	Ledger  int64          `json:"ledgerId"`
	Entry   int64          `json:"entryId"`
	Version schema.Version `json:"version"`
}

type compatibilityResponse struct {
	Compatible bool                 `json:"compatibility"`
	Strategy   policy.Compatibility `json:"schemaCompatibilityStrategy"`
}

// schemaTopic finds the topic of a schema route. Those name no domain, so a
// non-persistent topic is meant only if no persistent one has the name.
func schemaTopic(ctx context.Context, t name.Topic, resolve func(context.Context, name.Topic) (catalog.Resolved, error)) (catalog.Topic, error) {
	found, err := resolve(ctx, t)
	if !errors.Is(err, catalog.ErrTopicNotFound) {
		return found.Topic, err
	}
	// The caller was judged by the grants of the whole persistent topic, if there is one.
	if whole, index := t.SplitPartition(); index >= 0 {
		if _, wholeErr := resolve(ctx, whole); !errors.Is(wholeErr, catalog.ErrTopicNotFound) {
			return catalog.Topic{}, cmp.Or(wholeErr, err)
		}
	}
	t.Domain = name.NonPersistent
	if found, otherErr := resolve(ctx, t); !errors.Is(otherErr, catalog.ErrTopicNotFound) {
		return found.Topic, otherErr
	}
	return catalog.Topic{}, err
}

func (s *Server) getSchema(ctx context.Context, r *request) (any, error) {
	stored, err := s.findSchema(ctx, r)
	if err != nil {
		return nil, err
	}
	return describeSchema(stored)
}

func (s *Server) findSchema(ctx context.Context, r *request) (schema.Stored, error) {
	t, err := schemaTopic(ctx, r.topic, s.resolveForReading)
	if err != nil {
		return schema.Stored{}, err
	}
	if r.version == "" {
		return s.opts.Schemas.Latest(ctx, t)
	}
	version, err := strconv.ParseInt(r.version, 10, 64)
	if err != nil {
		return schema.Stored{}, fail(http.StatusBadRequest, "A schema's version is a number, not %.40q", r.version)
	}
	return s.opts.Schemas.Get(ctx, t, schema.Version(version))
}

func (s *Server) getAllSchemas(ctx context.Context, r *request) (any, error) {
	var all []schema.Stored
	t, err := schemaTopic(ctx, r.topic, s.resolveForReading)
	if err == nil {
		all, err = s.opts.Schemas.All(ctx, t)
	}
	if err != nil && !errors.Is(err, catalog.ErrTopicNotFound) {
		return nil, err
	}
	responses := make([]schemaResponse, len(all))
	for i, stored := range all {
		if responses[i], err = describeSchema(stored); err != nil {
			return nil, err
		}
	}
	return schemasResponse{responses}, nil
}

func (s *Server) getSchemaMetadata(ctx context.Context, r *request) (any, error) {
	t, err := schemaTopic(ctx, r.topic, s.resolveForReading)
	if err != nil {
		return nil, err
	}
	all, err := s.opts.Schemas.All(ctx, t)
	if err != nil || len(all) == 0 {
		return nil, cmp.Or(err, schema.ErrNotFound)
	}
	positions := mapSlice(all, func(stored schema.Stored) schemaPosition { return schemaPosition{-1, -1, stored.Version} })
	return schemaMetadata{positions[len(positions)-1], positions}, nil
}

// uploadSchema creates the topic as a producer would, since a schema belongs to one.
func (s *Server) uploadSchema(ctx context.Context, r *request) (any, error) {
	given, err := r.schema()
	if err != nil {
		return nil, schemaFailure(err)
	}
	t, err := schemaTopic(ctx, r.topic, s.opts.Catalog.ResolveFresh)
	if errors.Is(err, catalog.ErrTopicNotFound) {
		if err = s.opts.Schemas.Validate(ctx, given); err == nil {
			var created catalog.Resolved
			created, err = s.opts.Broker.Resolve(ctx, r.topic, true)
			t = created.Topic
		}
	}
	if err != nil {
		return nil, schemaFailure(err)
	}
	version, err := s.opts.Schemas.Upload(ctx, t, given)
	return uploadResponse{versionResponse{version}}, schemaFailure(err)
}

// deleteSchema does the same with force as without: nothing here can need it.
func (s *Server) deleteSchema(ctx context.Context, r *request) (any, error) {
	if _, err := r.flag("force", false); err != nil {
		return nil, err
	}
	var last schema.Version
	t, err := schemaTopic(ctx, r.topic, s.opts.Catalog.ResolveFresh)
	if err == nil {
		last, err = s.opts.Schemas.Delete(ctx, t)
	}
	if errors.Is(err, catalog.ErrTopicNotFound) { // Its schema went with it.
		return versionResponse{noVersion}, nil
	}
	return versionResponse{last}, err
}

func (s *Server) findSchemaVersion(ctx context.Context, r *request) (any, error) {
	given, err := r.schema()
	if err != nil {
		return nil, schemaFailure(err)
	}
	version := noVersion
	t, err := schemaTopic(ctx, r.topic, s.opts.Catalog.ResolveFresh)
	if errors.Is(err, catalog.ErrTopicNotFound) {
		err = s.opts.Schemas.Validate(ctx, given)
	} else if err == nil {
		version, err = s.opts.Schemas.Find(ctx, t, given)
	}
	if errors.Is(err, schema.ErrNotFound) {
		return versionResponse{noVersion}, nil
	}
	return versionResponse{version}, schemaFailure(err)
}

// testSchema fails for a schema that is not compatible, as Pulsar's does, so
// scripts that look only at the status notice.
func (s *Server) testSchema(ctx context.Context, r *request) (any, error) {
	given, err := r.schema()
	if err != nil {
		return nil, schemaFailure(err)
	}
	var scope catalog.Scope
	t, err := schemaTopic(ctx, r.topic, s.opts.Catalog.ResolveFresh)
	if errors.Is(err, catalog.ErrTopicNotFound) {
		var namespace catalog.Namespace
		if namespace, err = s.opts.Catalog.Namespace(ctx, r.namespace); err == nil {
			scope, err = namespace.Scope(), s.opts.Schemas.Validate(ctx, given)
		}
	} else if err == nil {
		scope, err = t.Scope(), s.opts.Schemas.Test(ctx, t, given)
	}
	if err != nil {
		return nil, schemaFailure(err)
	}
	layers, err := s.opts.Catalog.CachedPolicies(scope)
	if err != nil {
		return nil, err
	}
	return accepted{compatibilityResponse{true, s.opts.Broker.Policies(layers).Schemas.Compatibility}}, nil
}

func schemaFailure(err error) error {
	switch {
	case errors.Is(err, schema.ErrIncompatible):
		return fail(http.StatusConflict, "%v", err)
	case errors.Is(err, schema.ErrInvalid):
		return fail(http.StatusUnprocessableEntity, "%v", err)
	}
	return err
}

// schema reads the one in the body.
func (r *request) schema() (given schema.Schema, err error) {
	var body schemaPayload
	if err := r.decodeUpTo(maxSchemaBodySize, &body); err != nil {
		return given, err
	}
	given = schema.Schema{Name: r.topic.Local, Data: []byte(body.Schema), Properties: body.Properties}
	if given.Type, err = schema.ParseType(body.Type); err == nil && given.Type == schema.TypeKeyValue {
		given.Data, err = KeyValueData(given.Data)
	}
	return given, err
}

func describeSchema(stored schema.Stored) (response schemaResponse, err error) {
	typeName, known := schema.TypeName(stored.Type)
	if !known {
		return response, fail(http.StatusNotImplemented, "The schema has type %d, which has no name in this API", stored.Type)
	}
	data := stored.Data
	if stored.Type == schema.TypeKeyValue {
		data, err = keyValueJSON(data)
	}
	return schemaResponse{stored.Version, typeName, stored.Created.UnixMilli(), string(data), orEmpty(stored.Properties)}, err
}

// noDefinition stands for a primitive type in a key-value schema.
const noDefinition = `""`

// keyValueJSON converts a pair of schemas from the wire's form to an object.
func keyValueJSON(data []byte) ([]byte, error) {
	pair, err := schema.SplitPair(data)
	if err != nil {
		return nil, err
	}
	object := map[string]json.RawMessage{}
	for i, side := range schema.Sides {
		if object[side] = pair[i]; len(pair[i]) == 0 {
			object[side] = json.RawMessage(noDefinition)
		}
	}
	return json.Marshal(object)
}

// KeyValueData turns a key-value schema as this API shows it into the wire's form.
func KeyValueData(text []byte) ([]byte, error) {
	var object struct{ Key, Value json.RawMessage }
	if json.Unmarshal(text, &object) != nil || object.Key == nil || object.Value == nil {
		return nil, fail(http.StatusUnprocessableEntity, `A KEY_VALUE schema is a JSON object with a "key" and a "value", each a definition or ""`)
	}
	var pair [2][]byte
	for i, side := range []json.RawMessage{object.Key, object.Value} {
		if string(side) != noDefinition {
			pair[i] = side
		}
	}
	return schema.JoinPair(pair), nil
}

// orEmpty keeps a nil map from showing as null.
func orEmpty(m map[string]string) map[string]string {
	if m == nil {
		return map[string]string{}
	}
	return m
}

const schemasPath = "/admin/v2/schemas/{tenant}/{namespace}/{topic}"
