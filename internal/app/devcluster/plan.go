package devcluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"geminga/internal/base/config"
)

const (
	// MaxNodes bounds the brokers, and the bookies.
	MaxNodes = 32

	loopback     = "127.0.0.1"
	metaName     = "meta-1"
	bookiePrefix = "bookie-"
	anyMetaPort  = "--meta-port=0"
	// maxPortSearch is how far above the first broker's port the others look.
	maxPortSearch = 1000
)

// spec is how to run one process.
type spec struct {
	name string
	args []string
}

type plan struct {
	meta             spec
	bookies, brokers []spec
}

func newPlan(ctx context.Context, opts Options) (p plan, err error) {
	if err := errors.Join(checkCount("--brokers", opts.Brokers), checkCount("--bookies", opts.Bookies)); err != nil {
		return p, err
	}
	sets := append(quorumsFor(opts.Bookies), opts.Sets...)
	if err := checkSettings(sets, opts); err != nil {
		return p, err
	}
	dir, err := filepath.Abs(opts.DataDir)
	if err != nil {
		return p, err
	}
	if err := checkDataDir(dir, opts); err != nil {
		return p, err
	}
	pulsarPorts, httpPorts, err := choosePorts(ctx, opts)
	if err != nil {
		return p, err
	}

	server := func(role, name string, args ...string) spec {
		args = append([]string{"server", "--roles=" + role, "--name=" + name}, args...)
		if role != "broker" {
			args = append(args, "--http-port=0", "--data-dir="+filepath.Join(dir, name))
		}
		for _, set := range sets {
			args = append(args, "--set="+set)
		}
		return spec{name, args}
	}
	p.meta = server("meta", metaName, anyMetaPort, "--meta-peer-port=0")
	for i := range opts.Bookies {
		p.bookies = append(p.bookies, server("bookie", fmt.Sprint(bookiePrefix, i+1), "--bookie-port=0"))
	}
	for i := range opts.Brokers {
		ports := []string{fmt.Sprint("--pulsar-port=", pulsarPorts[i]), fmt.Sprint("--http-port=", httpPorts[i])}
		if i > 0 {
			ports = append(ports, "--kafka-port=0")
		} else if opts.KafkaPort != nil {
			ports = append(ports, fmt.Sprint("--kafka-port=", *opts.KafkaPort))
		}
		p.brokers = append(p.brokers, server("broker", fmt.Sprint("broker-", i+1), ports...))
	}
	return p, nil
}

func checkCount(flag string, n int) error {
	if n < 1 || n > MaxNodes {
		return fmt.Errorf("%s is %d, but must be from 1 to %d", flag, n, MaxNodes)
	}
	return nil
}

// quorumsFor returns the settings that fewer than three bookies call for.
func quorumsFor(bookies int) (sets []string) {
	if bookies < config.Default(config.Server).EnsembleSize {
		for _, name := range []string{"managedLedgerDefaultEnsembleSize", "managedLedgerDefaultWriteQuorum", "managedLedgerDefaultAckQuorum"} {
			sets = append(sets, fmt.Sprint(name, "=", bookies))
		}
	}
	return sets
}

// checkSettings refuses those that cannot be the same for every process.
func checkSettings(sets []string, opts Options) error {
	s, _, err := config.Load(config.Server, config.Sources{Environment: opts.Environment, Sets: sets}) // The processes log the warnings.
	usual := config.Default(config.Server)
	switch {
	case err != nil:
		return err
	case s.BindAddress != loopback || s.AdvertisedAddress != "" || s.MetadataURL != "" || len(s.AdvertisedListeners)+len(s.BindAddresses) > 0 ||
		s.PulsarPort != usual.PulsarPort || s.HTTPPort != usual.HTTPPort || s.Kafka.PortGiven || s.Kafka.Port == config.NoPort || len(s.Kafka.Listeners)+len(s.Kafka.Advertised) > 0 ||
		s.BookiePort != usual.BookiePort || s.MetaPort != usual.MetaPort || s.MetaPeerPort != usual.MetaPeerPort:
		return errors.New("dev-cluster chooses each process's addresses, so no setting may; use --pulsar-port, --http-port and --kafka-port, or run geminga server")
	case s.ServesTLS():
		return errors.New("dev-cluster has only plain ports for clients; leave out brokerServicePortTls and webServicePortTls, or run geminga server")
	case slices.ContainsFunc(slices.Concat(s.JournalDirs, s.LedgerDirs), func(dir string) bool { return !filepath.IsLocal(dir) }):
		return errors.New("the bookies would share journalDirectories or ledgerDirectories; give paths within each one's own directory")
	case s.EnsembleSize > opts.Bookies:
		return fmt.Errorf("managedLedgerDefaultEnsembleSize=%d needs as many bookies, and --bookies is %d", s.EnsembleSize, opts.Bookies)
	}
	return nil
}

// checkDataDir refuses another's directory, and a run that would leave out a
// bookie that may hold messages.
func checkDataDir(dir string, opts Options) error {
	if opts.DataDir == "" {
		return errors.New("--data-dir is empty; name a directory")
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot use --data-dir: %w", err)
	}
	var earlier int
	for _, entry := range entries {
		name := entry.Name()
		number, isBookie := strings.CutPrefix(name, bookiePrefix)
		if n, err := strconv.Atoi(number); isBookie && err == nil {
			earlier = max(earlier, n)
		} else if name != metaName && name != "lost+found" && !strings.HasPrefix(name, ".") {
			return fmt.Errorf("%q holds %q, which dev-cluster did not make; name a new or empty directory with --data-dir", dir, name)
		}
	}
	if earlier > opts.Bookies {
		return fmt.Errorf("%q holds the data of %d bookies; run with --bookies %[2]d, or name another directory with --data-dir", dir, earlier)
	}
	return nil
}

// choosePorts holds each port until it has chosen all, so that none is chosen twice.
func choosePorts(ctx context.Context, opts Options) (pulsar, http []int, err error) {
	var held []net.Listener
	defer func() {
		for _, listener := range held {
			_ = listener.Close() // Nothing was accepted.
		}
	}()
	hold := func(port int) error {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(loopback, strconv.Itoa(port)))
		if err == nil {
			held = append(held, listener)
		}
		return err
	}
	kinds := []struct {
		flag  string
		first int
		ports *[]int
	}{{"--pulsar-port", opts.PulsarPort, &pulsar}, {"--http-port", opts.HTTPPort, &http}}

	for _, k := range kinds {
		switch {
		case k.first < 0 || k.first > math.MaxUint16:
			return nil, nil, fmt.Errorf("%s is %d, but must be from 0 to %d", k.flag, k.first, math.MaxUint16)
		case k.first == 0:
			*k.ports = make([]int, opts.Brokers)
			continue
		case opts.PulsarPort == opts.HTTPPort:
			return nil, nil, errors.New("--pulsar-port and --http-port must differ")
		}
		if err := hold(k.first); errors.Is(err, syscall.EADDRINUSE) {
			return nil, nil, fmt.Errorf("port %d is in use; stop what is using it, or choose another with %s", k.first, k.flag)
		} else if err != nil {
			return nil, nil, fmt.Errorf("%w; choose another port with %s", err, k.flag)
		}
		*k.ports = []int{k.first}
	}
	for _, k := range kinds {
		for port := k.first + 1; len(*k.ports) < opts.Brokers; port++ {
			if port > min(k.first+maxPortSearch, math.MaxUint16) {
				return nil, nil, fmt.Errorf("too few ports above %d are free for %d brokers; choose another with %s", k.first, opts.Brokers, k.flag)
			}
			if hold(port) == nil {
				*k.ports = append(*k.ports, port)
			}
		}
	}
	return pulsar, http, nil
}
