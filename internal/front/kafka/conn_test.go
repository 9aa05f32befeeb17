package kafka_test

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/base/auth"
	"geminga/internal/base/config"
	"geminga/internal/base/wire/kafkabatch"
	"geminga/internal/front/fronttest"
)

// socket is a client that sends whatever bytes a test likes.
type socket struct {
	net.Conn
	t *testing.T
}

func openSocket(t *testing.T, n *fronttest.Node) socket {
	conn, err := net.Dial("tcp", n.KafkaAddr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	return socket{conn, t}
}

func frameOf(req kmsg.Request, version int16) []byte {
	req.SetVersion(version)
	return kmsg.NewRequestFormatter().AppendRequest(nil, req, 7)
}

func sized(parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
}

func (s socket) readFrame() []byte {
	s.t.Helper()
	var size uint32
	err := binary.Read(s, binary.BigEndian, &size)
	frame := make([]byte, size)
	if _, rest := io.ReadFull(s, frame); errors.Join(err, rest) != nil {
		s.t.Fatal(err, rest)
	}
	return frame
}

// exchange is for versions that are not flexible.
func exchange[R kmsg.Response](s socket, frame []byte, resp R) R {
	s.t.Helper()
	_, err := s.Write(frame)
	if err := errors.Join(err, resp.ReadFrom(s.readFrame()[4:])); err != nil {
		s.t.Fatal(err)
	}
	return resp
}

func (s socket) expectHangUp(after string) {
	s.t.Helper()
	if rest, err := io.ReadAll(s); len(rest) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		s.t.Errorf("after %s: got %x, %v; want the end of the connection", after, rest, err)
	}
}

func TestBadFramesCostOnlyTheirConnection(t *testing.T) {
	n := fronttest.Start(t, fronttest.Options{Brokers: 1}).Nodes[0]
	header := func(key kmsg.Key, version byte) []byte { return []byte{0, byte(key), 0, version, 0, 0, 0, 1, 0, 0} }
	number := func(n uint32) []byte { return binary.BigEndian.AppendUint32(nil, n) }
	for what, stream := range map[string][]byte{
		"HTTP":                    []byte("GET / HTTP/1.1\r\n\r\n"),
		"a negative size":         slices.Concat(number(1<<31), header(kmsg.Produce, 3)),
		"an oversized Produce":    slices.Concat(number(101<<20), header(kmsg.Produce, 3)),
		"an oversized Metadata":   slices.Concat(number(2<<20), header(kmsg.Metadata, 1)),
		"an empty frame":          sized(),
		"an unknown request":      sized(header(250, 0)),
		"a broker's request":      frameOf(kmsg.NewPtrLeaderAndISRRequest(), 0),
		"an unknown version":      sized(header(kmsg.Metadata, 99), make([]byte, 8)),
		"a short body":            sized(header(kmsg.Metadata, 1), []byte{0}),
		"a lying count":           sized(header(kmsg.Metadata, 1), number(1<<30)),
		"a lying client id":       sized(header(kmsg.Metadata, 1)[:8], []byte{0x7f, 0xff}, number(0)),
		"too many names":          sized(header(kmsg.Metadata, 1), number(300_000), make([]byte, 600_000)),
		"too many Produce topics": sized(header(kmsg.Produce, 3), make([]byte, 8), number(1<<20), make([]byte, 6<<20)),
		"too many batches":        sized(header(kmsg.Produce, 3), []byte{0, 0, 0, 1}, number(0), number(1), []byte{0, 0}, number(40_000), make([]byte, 8*40_000)),
		"too many assignments":    sized(header(kmsg.SyncGroup, 0), make([]byte, 8), number(1<<20), make([]byte, 6<<20)),
	} {
		s := openSocket(t, n)
		_, _ = s.Write(stream) // The server may hang up first.
		s.expectHangUp(what)
	}
	if got := exchange(openSocket(t, n), frameOf(kmsg.NewPtrMetadataRequest(), 1), &kmsg.MetadataResponse{Version: 1}); len(got.Brokers) != 1 {
		t.Errorf("another client got %+v", got)
	}
}

func TestHalvesOfHugeFramesHoldUpNoOrdinaryProducer(t *testing.T) {
	p := newProduced(t, fronttest.Start(t, fronttest.Options{Brokers: 1}), "t")
	half := append(binary.BigEndian.AppendUint32(nil, 100<<20), make([]byte, 65<<10)...)
	for range 20 { // Their turns would outlast the producer's deadline.
		if _, err := openSocket(t, p.node).Write(half); err != nil {
			t.Fatal(err)
		}
	}
	for offset := range int64(3) {
		p.expect(8, recordsOf(kafkabatch.Uncompressed, make([]byte, 100<<10)), offset, nil)
	}
}

func TestANewerClientIsToldWhichVersionToAskWith(t *testing.T) {
	s := openSocket(t, fronttest.Start(t, fronttest.Options{Brokers: 1}).Nodes[0])
	got := exchange(s, frameOf(kmsg.NewPtrApiVersionsRequest(), 99), &kmsg.ApiVersionsResponse{})
	if got.ErrorCode != kerr.UnsupportedVersion.Code || len(got.ApiKeys) != 1 {
		t.Fatalf("got %+v", got)
	}
	version := got.ApiKeys[0].MaxVersion
	got = exchange(s, frameOf(kmsg.NewPtrApiVersionsRequest(), version), &kmsg.ApiVersionsResponse{Version: version})
	for _, offered := range got.ApiKeys {
		if newest := kmsg.RequestForKey(offered.ApiKey).MaxVersion(); offered.MaxVersion > newest {
			t.Errorf("%s is offered past version %d", kmsg.NameForKey(offered.ApiKey), newest)
		}
	}
	if got.ErrorCode != 0 || len(got.ApiKeys) < 20 {
		t.Errorf("got %+v", got)
	}
}

func TestALoginMustComeFirstAndStayTheSame(t *testing.T) {
	key := []byte("a key that is long enough for HS256")
	s, _, err := config.Load(config.Standalone, config.Sources{Sets: []string{
		"authenticationEnabled=true", "authenticationProviders=token", "tokenSecretKey=data:;base64," + base64.StdEncoding.EncodeToString(key),
	}})
	judge, judgeErr := auth.New(s.Auth, slog.New(slog.DiscardHandler))
	if err := errors.Join(err, judgeErr); err != nil {
		t.Fatal(err)
	}
	n := fronttest.Start(t, fronttest.Options{Brokers: 1, Auth: judge}).Nodes[0]
	tokenOf := func(user, role string) []byte {
		token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"sub": role}).SignedString(key)
		if err != nil {
			t.Fatal(err)
		}
		return []byte("\x00" + user + "\x00" + token)
	}
	greet := func(s socket, version int16) {
		exchange(s, frameOf(&kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"}, version), &kmsg.SASLHandshakeResponse{})
	}
	logIn := func(s socket, user, role string) error {
		frame := frameOf(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: tokenOf(user, role)}, 1)
		return kerr.ErrorForCode(exchange(s, frame, &kmsg.SASLAuthenticateResponse{Version: 1}).ErrorCode)
	}
	metadata := frameOf(kmsg.NewPtrMetadataRequest(), 1)

	bare := openSocket(t, n)
	greet(bare, 0)
	if _, err := bare.Write(sized(tokenOf("token", "ann"))); err != nil || len(bare.readFrame()) != 0 {
		t.Fatalf("a bare token: %v", err)
	}
	exchange(bare, metadata, &kmsg.MetadataResponse{Version: 1})

	for what, stream := range map[string][]byte{"no login": metadata, "a large Produce": {0, 0x10, 0, 0, 0, 0, 0, 3}} {
		stranger := openSocket(t, n)
		_, _ = stranger.Write(stream)
		stranger.expectHangUp(what)
	}
	if err := logIn(openSocket(t, n), "token", "ann"); !errors.Is(err, kerr.IllegalSaslState) {
		t.Errorf("a token with no handshake: %v", err)
	}
	for _, next := range [][2]string{{"token", "bob"}, {"public/other", "ann"}} {
		s := openSocket(t, n)
		for range 2 {
			if greet(s, 1); logIn(s, "token", "ann") != nil {
				t.Fatal("a good login failed")
			}
		}
		if greet(s, 1); !errors.Is(logIn(s, next[0], next[1]), kerr.SaslAuthenticationFailed) {
			t.Errorf("the connection became %v", next)
		}
		s.expectHangUp("a refused login")
	}
}
