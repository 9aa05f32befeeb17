package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/base/name"
)

func newSchemasCommand() *cobra.Command {
	return newGroupCommand("schemas", "Show, upload, check and delete a topic's schema",
		newSchemaGetCommand(),
		newAction(&cobra.Command{
			Use: "versions TOPIC", Short: "List the versions of a topic's schema", Example: examples("geminga schemas versions orders"),
		}, onSchemaTopic(listSchemas)),
		newSchemaFileCommand(&cobra.Command{
			Use: "upload TOPIC", Short: "Add a version of a topic's schema",
			Example: examples("geminga schemas upload orders --filename order.avsc", "geminga schemas upload greetings --type STRING"),
		}, uploadSchema),
		newSchemaFileCommand(&cobra.Command{
			Use: "check TOPIC", Aliases: []string{"compatibility"}, Short: "Say whether a schema could be uploaded, and if not, why",
			Example: examples("geminga schemas check orders --filename order.avsc"),
		}, checkSchema),
		newAskingAction(&cobra.Command{
			Use: "delete TOPIC", Short: "Delete every version of a topic's schema for good, after asking", Example: examples("geminga schemas delete orders"),
		}, onSchemaTopic(deleteSchema)))
}

func schemaPath(t name.Topic, route string) string {
	return pulsarAPI + "schemas/" + topicSegments(t) + "/" + route
}

// onSchemaTopic refuses a name that the routes, which have no domain, would take for another topic's.
func onSchemaTopic(run func(a *action, t name.Topic) error) actionFunc {
	return onTopic(func(a *action, t name.Topic) error {
		if t.Domain == name.Persistent {
			return run(a, t)
		}
		twin := name.Topic{Domain: name.Persistent, Namespace: t.Namespace, Local: t.Local}
		if _, err := a.partitionCount(twin); err == nil {
			return withExit(exitConflict, fmt.Errorf("%s exists too, and only its schema can be reached", termtext.Printable(twin.String())))
		} else if httpStatus(err) != http.StatusNotFound {
			return err
		}
		if _, err := a.partitionCount(t); err != nil {
			return err
		}
		return run(a, t)
	})
}

type storedSchema struct {
	Version    int64             `json:"version"`
	Type       string            `json:"type"`
	Timestamp  int64             `json:"timestamp"`
	Data       string            `json:"data"`
	Properties map[string]string `json:"properties"`
}

func newSchemaGetCommand() *cobra.Command {
	var version uint
	cmd := newAction(&cobra.Command{
		Use: "get TOPIC", Short: "Print the definition of a topic's schema",
		Long: "Print the definition of a topic's schema, and note its version and type on standard error. " +
			"What --json prints can be uploaded as it is.",
		Example: examples("geminga schemas get orders", "geminga schemas get orders --version 0 > order.avsc"),
	}, onSchemaTopic(func(a *action, t name.Topic) error {
		route := "schema"
		if a.cmd.Flags().Changed("version") {
			route = fmt.Sprint("schema/", version)
		}
		var s storedSchema
		if err := a.get(schemaPath(t, route), &s); err != nil {
			return err
		}
		if a.asJSON {
			return termtext.WriteJSON(a.cmd.OutOrStdout(), s)
		}
		notef(a.cmd, "Version %d, of type %s, from %s.", s.Version, termtext.Printable(s.Type), timeCell(s.Timestamp))
		var indented bytes.Buffer
		if json.Indent(&indented, []byte(s.Data), "", "  ") == nil {
			s.Data = indented.String()
		}
		for line := range strings.Lines(s.Data) {
			if err := printLine(a.cmd, "%s", termtext.Escape([]byte(strings.TrimRight(line, "\r\n")))); err != nil {
				return err
			}
		}
		return nil
	}))
	cmd.Flags().UintVarP(&version, "version", "v", 0, "version `N` (default: the latest)")
	return cmd
}

func (a *action) schemaVersions(t name.Topic) ([]storedSchema, error) {
	var answer struct{ GetSchemaResponses []storedSchema }
	err := a.get(schemaPath(t, "schemas"), &answer)
	if err == nil && len(answer.GetSchemaResponses) == 0 { // The route answers so for a missing topic too.
		_, err = a.partitionCount(t)
	}
	return answer.GetSchemaResponses, err
}

func listSchemas(a *action, t name.Topic) error {
	all, err := a.schemaVersions(t)
	if err != nil {
		return err
	}
	rows := table{{"VERSION", "TYPE", "CREATED", "SIZE"}}
	for _, s := range all {
		rows = append(rows, []string{numberCell(s.Version), s.Type, timeCell(s.Timestamp), byteSize(int64(len(s.Data)))})
	}
	return a.show(all, rows)
}

func uploadSchema(a *action, t name.Topic, s schemaUpload) error {
	var answer struct{ Version struct{ Version int64 } }
	if err := a.call(http.MethodPost, schemaPath(t, "schema"), s, &answer); err != nil {
		return err
	}
	version := answer.Version.Version
	return a.report(fields{"topic": t.String(), "type": s.Type, "version": version}, "This %s schema is version %d of %s.", s.Type, version, t)
}

func checkSchema(a *action, t name.Topic, s schemaUpload) error {
	var answer struct{ SchemaCompatibilityStrategy string }
	if err := a.call(http.MethodPost, schemaPath(t, "compatibility"), s, &answer); err != nil {
		return err
	}
	strategy := answer.SchemaCompatibilityStrategy
	return a.report(fields{"topic": t.String(), "compatible": true, "strategy": strategy}, "%s would take this schema, under the strategy %s.", t, strategy)
}

func deleteSchema(a *action, t name.Topic) error {
	all, err := a.schemaVersions(t)
	if err != nil {
		return err
	}
	if len(all) == 0 {
		return notFoundf("%s has no schema", t)
	}
	versions := count(len(all), "version")
	if err := a.ask("Delete %s of the schema of %s for good? Clients will be unable to decode the messages that use it.", versions, t); err != nil {
		return err
	}
	if err := a.send(http.MethodDelete, schemaPath(t, "schema"), nil); err != nil {
		return err
	}
	return a.report(fields{"topic": t.String(), "versions": len(all)}, "Deleted %s of the schema of %s.", versions, t)
}
