//go:build clients && linux

package deploy

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"time"
)

// image is what the Dockerfile says about running a container.
type image struct {
	binary, user, group, workDir, volume  string
	env, entrypoint, command, healthCheck []string
}

func readDockerfile(t *testing.T) (im image) {
	builder, final, _ := strings.Cut(read(t, "../../Dockerfile"), "\nFROM scratch\n")
	im.binary = regexp.MustCompile(`-o /image(\S+)`).FindStringSubmatch(builder)[1]
	for line := range strings.Lines(final) {
		switch instruction, rest, _ := strings.Cut(strings.TrimSpace(line), " "); instruction {
		case "USER":
			im.user, im.group, _ = strings.Cut(rest, ":")
		case "WORKDIR":
			im.workDir = rest
		case "VOLUME":
			im.volume = rest
		case "ENV":
			im.env = append(im.env, strings.Fields(rest)...)
		case "ENTRYPOINT":
			check(t, json.Unmarshal([]byte(rest), &im.entrypoint))
		case "CMD":
			check(t, json.Unmarshal([]byte(rest), &im.command))
		case "HEALTHCHECK":
			_, command, _ := strings.Cut(rest, "CMD ")
			check(t, json.Unmarshal([]byte(command), &im.healthCheck))
		}
	}
	return im
}

// TestImage runs the command of docs/install.md.
func TestImage(t *testing.T) {
	n := newNetwork(t)
	c := n.add("geminga")
	c.grace = 10 * time.Second // Docker's default.
	c.addVolume(n.image.volume)
	if _, err := c.exec(n.image.healthCheck...); err == nil {
		t.Error("the health check passes with no server")
	}
	published := regexp.MustCompile(`-p (127.0.0.1:\d+):(\d+)`)
	_, command, _ := strings.Cut(read(t, "../../docs/install.md"), "\ndocker run ")
	command, _, _ = strings.Cut(command, "```")
	for _, ports := range published.FindAllStringSubmatch(command, -1) {
		c.publish(ports[1], ports[2])
	}
	for _, variable := range regexp.MustCompile(`-e (\S+)`).FindAllStringSubmatch(command, -1) {
		c.env = append(c.env, variable[1])
	}

	host := n.newHostClient()
	for _, message := range []string{"first", "after a restart"} {
		c.start()
		c.awaitHealth()
		host.exchange(message)
		c.stop()
	}
	c.usesEverySetting()
}
