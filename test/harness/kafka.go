package harness

import "regexp"

var (
	kafkaAddr    = regexp.MustCompile(`(?m)^ +Kafka +(\S+)\n`)
	kafkaTLSAddr = regexp.MustCompile(`(?m)^ +Kafka +(\S+) \(TLS\)\n`)
)

// KafkaAddr returns the HOST:PORT of Kafka's protocol, on a server that is ready.
func (s *Server) KafkaAddr() string { return s.announced(kafkaAddr) }

// KafkaTLSAddr is KafkaAddr for the port with TLS.
func (s *Server) KafkaTLSAddr() string { return s.announced(kafkaTLSAddr) }

// KafkaAddr returns the HOST:PORT of Kafka's protocol on a broker.
func (n *Node) KafkaAddr() string { return n.ports.address(kafkaPort) }

func (s *Server) announced(line *regexp.Regexp) string {
	if match := line.FindStringSubmatch(s.process.stdout.String()); match != nil {
		return match[1]
	}
	return ""
}
