// Package openapi describes HTTP routes as an OpenAPI 3.1 document.
package openapi

import (
	"net/http"
	"strings"

	"geminga/internal/topics/access"
)

// Operation is one method on one path.
type Operation struct {
	// A segment of the path in braces is a parameter.
	Method, Path string
	Summary      string
	Need         access.Need
	Query        []string
	// Body and Result are values like those that are sent and answered as JSON, or nil.
	Body, Result any
	// Lacking marks an operation that answers 501, for which Summary is the reason.
	Lacking bool
}

type object = map[string]any

// Document returns a value to be sent as JSON.
func Document(version string, operations []Operation) any {
	paths := map[string]object{}
	for _, op := range operations {
		path := strings.ReplaceAll(op.Path, "...}", "}")
		if paths[path] == nil {
			paths[path] = object{}
		}
		paths[path][strings.ToLower(op.Method)] = op.describe(path)
	}
	return object{
		"openapi": "3.1.0",
		"info": object{
			"title": "geminga", "version": version,
			"description": "Apache Pulsar's admin API, and geminga's own routes. Each operation's x-needs says who may call it.",
		},
		"paths":    paths,
		"security": []object{{}, {"token": []string{}}, {"basic": []string{}}, {"certificate": []string{}}},
		"components": object{
			"securitySchemes": object{
				"token":       object{"type": "http", "scheme": "bearer", "bearerFormat": "JWT"},
				"basic":       object{"type": "http", "scheme": "basic"},
				"certificate": object{"type": "mutualTLS"},
			},
			"responses": object{
				"failure": object{"description": "A failure, with its reason.", "content": asJSON(map[string]any{"reason": ""})},
			},
		},
	}
}

func (op Operation) describe(path string) object {
	failure := object{"$ref": "#/components/responses/failure"}
	described := object{"summary": op.Summary, "tags": []string{family(path)}, "x-needs": op.Need.String(), "parameters": op.parameters(path)}
	switch {
	case op.Lacking:
		described["summary"], described["description"] = "Not supported", op.Summary
		described["responses"] = object{"501": failure}
	case op.Result != nil:
		described["responses"] = object{"2XX": object{"description": "Done.", "content": asJSON(op.Result)}, "default": failure}
	default:
		described["responses"] = object{"2XX": object{"description": "Done."}, "default": failure}
	}
	if op.Body != nil && op.Method != http.MethodGet {
		described["requestBody"] = object{"content": asJSON(op.Body)}
	}
	return described
}

func (op Operation) parameters(path string) []object {
	all := []object{}
	for segment := range strings.SplitSeq(path, "/") {
		if name, ok := strings.CutPrefix(segment, "{"); ok {
			schema := object{"type": "string"}
			if segment == "{domain}" {
				schema["enum"] = []string{"persistent", "non-persistent"}
			}
			all = append(all, object{"name": strings.TrimSuffix(name, "}"), "in": "path", "required": true, "schema": schema})
		}
	}
	for _, name := range op.Query {
		all = append(all, object{"name": name, "in": "query", "schema": object{"type": "string"}})
	}
	return all
}

// family is the segment after the version, as in /admin/v2/tenants.
func family(path string) string {
	segments := strings.SplitN(path, "/", 5)
	if segments[1] == "ws" || segments[1] == "topics" {
		return "messaging"
	}
	if last := segments[min(3, len(segments)-1)]; last != "{domain}" {
		return strings.Trim(last, "{}")
	}
	return "topics"
}

func asJSON(sample any) object { return object{"application/json": object{"schema": schemaOf(sample)}} }
