//go:build clients && linux

package deploy

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os/exec"
	"path"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/yaml"
)

// This file does Kubernetes's part: it turns the chart's manifests into containers.

const namespace = "messaging"

// An object has those fields of the chart's kinds that decide how a pod runs.
type object struct {
	Kind     string
	Metadata struct{ Name string }
	Data     map[string]string
	Spec     struct {
		ClusterIP, ServiceName string
		Replicas, MinReplicas  int
		Selector               map[string]any
		Ports                  []struct {
			Port       int
			TargetPort string
		}
		ScaleTargetRef       struct{ Name string }
		VolumeClaimTemplates []object
		Template             struct {
			Metadata struct{ Labels map[string]any }
			Spec     podSpec
		}
	}
}

type podSpec struct {
	TerminationGracePeriodSeconds int
	Containers                    [1]containerSpec
	Volumes                       []struct {
		Name      string
		ConfigMap struct{ Name string }
		Secret    struct {
			SecretName string
			Items      []struct{ Key, Path string }
		}
	}
}

type containerSpec struct {
	Args []string
	Env  []struct {
		Name, Value string
		ValueFrom   struct {
			FieldRef     struct{ FieldPath string }
			SecretKeyRef struct{ Name, Key string }
		}
	}
	Ports []struct {
		Name          string
		ContainerPort int
	}
	VolumeMounts                                []struct{ Name, MountPath string }
	StartupProbe, LivenessProbe, ReadinessProbe probe
	Lifecycle                                   struct {
		PreStop struct{ Sleep struct{ Seconds int } }
	}
}

type probe struct {
	HTTPGet             struct{ Path, Port string }
	InitialDelaySeconds int
}

// port is 0 for a name that the container lacks.
func (s containerSpec) port(name string) int {
	for _, port := range s.Ports {
		if port.Name == name {
			return port.ContainerPort
		}
	}
	return 0
}

// secrets holds each key's content, by the name of its Secret.
type secrets map[string]map[string]string

type release struct {
	*network
	objects []object
	secrets secrets
}

type pod struct {
	*container
	spec containerSpec
}

func helm(command string, args ...string) (string, error) {
	return output(exec.Command("helm", slices.Concat([]string{
		command, "../../deploy/helm/geminga", "--namespace", namespace, "--set", "image.repository=geminga,image.tag=test",
	}, args)...))
}

// install starts the pods of the release "geminga", and waits until they are ready.
func (n *network) install(given secrets, args ...string) (pods []pod) {
	_, err := helm("lint", append([]string{"--strict"}, args...)...)
	check(n.t, err)
	manifests, err := helm("template", append([]string{"--name-template", "geminga"}, args...)...)
	check(n.t, err)
	r := release{network: n, secrets: secrets{}}
	maps.Copy(r.secrets, given)
	for manifest := range strings.SplitSeq(manifests, "\n---\n") {
		var o object
		check(n.t, yaml.Unmarshal([]byte(manifest), &o))
		r.objects = append(r.objects, o)
	}
	for _, secret := range r.all("Secret") {
		r.secrets[secret.Metadata.Name] = map[string]string{}
		for key, encoded := range secret.Data {
			content, err := base64.StdEncoding.DecodeString(encoded)
			check(n.t, err)
			r.secrets[secret.Metadata.Name][key] = string(content)
		}
	}
	for _, set := range r.all("StatefulSet") {
		replicas := set.Spec.Replicas
		for _, scaler := range r.all("HorizontalPodAutoscaler") {
			if scaler.Spec.ScaleTargetRef.Name == set.Metadata.Name {
				replicas = cmp.Or(replicas, scaler.Spec.MinReplicas)
			}
		}
		for i := range replicas {
			pods = append(pods, r.addPod(set, fmt.Sprintf("%s-%d", set.Metadata.Name, i)))
		}
	}
	for _, p := range pods {
		p.start()
	}
	for _, p := range pods {
		p.awaitProbes()
		p.usesEverySetting()
	}
	return pods
}

func (r release) all(kind string) []object {
	return slices.DeleteFunc(slices.Clone(r.objects), func(o object) bool { return o.Kind != kind })
}

func (r release) addPod(set object, name string) pod {
	spec := set.Spec.Template.Spec
	p := pod{r.add(name, r.namesOf(set, name)...), spec.Containers[0]}
	p.grace = time.Duration(spec.TerminationGracePeriodSeconds-p.spec.Lifecycle.PreStop.Sleep.Seconds) * time.Second
	var expansions []string
	for _, variable := range p.spec.Env {
		value := variable.Value
		if from := variable.ValueFrom; from.FieldRef.FieldPath == "metadata.name" {
			value = name
		} else if from.SecretKeyRef.Name != "" {
			value = r.secret(from.SecretKeyRef.Name, from.SecretKeyRef.Key)
		}
		p.env, expansions = append(p.env, variable.Name+"="+value), append(expansions, "$("+variable.Name+")", value)
	}
	p.args = nil
	for _, arg := range p.spec.Args {
		p.args = append(p.args, strings.NewReplacer(expansions...).Replace(arg))
	}
	for _, mount := range p.spec.VolumeMounts {
		if slices.ContainsFunc(set.Spec.VolumeClaimTemplates, func(claim object) bool { return claim.Metadata.Name == mount.Name }) {
			p.addVolume(mount.MountPath)
		}
		for file, content := range r.filesOf(spec, mount.Name) {
			p.write(path.Join(mount.MountPath, file), content)
		}
	}
	return p
}

// namesOf returns a pod's names in DNS. That of a Service with an address leads straight to its pods.
func (r release) namesOf(set object, pod string) (names []string) {
	for _, service := range r.all("Service") {
		selected := maps.Clone(set.Spec.Template.Metadata.Labels)
		if maps.Copy(selected, service.Spec.Selector); !maps.Equal(selected, set.Spec.Template.Metadata.Labels) {
			continue
		}
		for _, port := range service.Spec.Ports {
			if target := set.Spec.Template.Spec.Containers[0].port(port.TargetPort); target != port.Port {
				r.t.Fatalf("the Service %s sends port %d to port %d of %s", service.Metadata.Name, port.Port, target, pod)
			}
		}
		name := service.Metadata.Name + "." + namespace + ".svc.cluster.local"
		if service.Spec.ClusterIP == "None" && service.Metadata.Name == set.Spec.ServiceName {
			name = pod + "." + name
		}
		names = append(names, name)
	}
	return names
}

func (r release) filesOf(spec podSpec, volumeName string) map[string]string {
	files := map[string]string{}
	for _, volume := range spec.Volumes {
		if volume.Name != volumeName {
			continue
		}
		for _, item := range volume.Secret.Items {
			files[item.Path] = r.secret(volume.Secret.SecretName, item.Key)
		}
		for _, configMap := range r.all("ConfigMap") {
			if configMap.Metadata.Name == volume.ConfigMap.Name {
				maps.Copy(files, configMap.Data)
			}
		}
	}
	return files
}

func (r release) secret(name, key string) string {
	content, ok := r.secrets[name][key]
	if !ok {
		r.t.Fatalf("there is no Secret %s with the key %s", name, key)
	}
	return content
}

func (p pod) awaitProbes() {
	p.t.Helper()
	kubelet := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: patience}
	for _, probe := range []probe{p.spec.StartupProbe, p.spec.LivenessProbe, p.spec.ReadinessProbe} {
		url := "http://" + net.JoinHostPort(p.address, fmt.Sprint(p.spec.port(probe.HTTPGet.Port))) + probe.HTTPGet.Path
		eventually(p.t, func() error {
			response, err := kubelet.Get(url)
			if err != nil {
				return fmt.Errorf("%s: %w", p.name, err)
			}
			defer func() { _ = response.Body.Close() }()
			if body, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
				return fmt.Errorf("%s: %s answers %s: %s", p.name, url, response.Status, body)
			}
			return nil
		})
	}
}

// replace does what a rolling update does to one pod.
func (p pod) replace() {
	p.t.Helper()
	p.stop()
	p.readdress()
	p.start()
	p.awaitProbes()
}
