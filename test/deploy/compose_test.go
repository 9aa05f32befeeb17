//go:build clients && linux

package deploy

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"slices"
	"testing"
	"time"
)

type composeService struct {
	Command     []string
	Environment map[string]string
	Grace       string `json:"stop_grace_period"`
	Volumes     []struct{ Target string }
	Ports       []struct {
		HostIP    string `json:"host_ip"`
		Published string
		Target    int
	}
}

func TestCompose(t *testing.T) {
	var project struct{ Services map[string]composeService }
	config := run(t, "docker-compose", "--file", "../../deploy/compose/compose.yaml", "config", "--format", "json")
	check(t, json.Unmarshal([]byte(config), &project))

	n := newNetwork(t)
	var nodes []*container
	for _, name := range slices.Sorted(maps.Keys(project.Services)) {
		nodes = append(nodes, n.addService(name, project.Services[name]))
	}
	inside, _ := n.newClient("pulsar://geminga-1:6650", "geminga-1:9092")
	host := n.newHostClient()
	for _, c := range nodes {
		c.start()
	}
	for _, c := range nodes {
		c.awaitHealth()
		c.usesEverySetting()
	}
	inside.exchange("first")
	host.exchange("first")
	_, err := host.geminga("doctor")
	check(t, err)

	nodes[2].stop()
	host.exchange("with a node down")
}

func (n *network) addService(name string, service composeService) *container {
	c := n.add(name, name)
	grace, err := time.ParseDuration(service.Grace)
	check(n.t, err)
	c.args, c.grace = service.Command, grace
	for key, value := range service.Environment {
		c.env = append(c.env, key+"="+value)
	}
	for _, volume := range service.Volumes {
		c.addVolume(volume.Target)
	}
	for _, port := range service.Ports {
		c.publish(net.JoinHostPort(port.HostIP, port.Published), fmt.Sprint(port.Target))
	}
	return c
}
