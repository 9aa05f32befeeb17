package meta_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/etcdstore"
	"geminga/internal/base/meta/etcdtest"
	"geminga/internal/base/meta/memstore"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// contract holds every form of the store to the same behaviour. Each test gets
// an empty store that nobody else writes to.
var contract = map[string]func(*testing.T, meta.Backend){
	"ReadsSeeWrites":                            testReadsSeeWrites,
	"FalseConditionWritesNothing":               testFalseConditionWritesNothing,
	"TransactionLimits":                         testTransactionLimits,
	"EndedContextIsUnavailable":                 testEndedContextIsUnavailable,
	"CompareAndSetLosesNoIncrement":             testCompareAndSetLosesNoIncrement,
	"ListIsOfOneRevision":                       testListIsOfOneRevision,
	"PagesAreOfOneRevision":                     testPagesAreOfOneRevision,
	"ComparisonFindsOnlyWhatACacheMissed":       testComparisonFindsOnlyWhatACacheMissed,
	"WatchGivesLaterChangesInOrder":             testWatchGivesLaterChangesInOrder,
	"KeysGoWithTheirLatestLease":                testKeysGoWithTheirLatestLease,
	"LeaseRunsOut":                              testLeaseRunsOut,
	"RacingNodesAgreeOnTheClusterID":            testRacingNodesAgreeOnTheClusterID,
	"BarrierShowsEveryEarlierWrite":             testBarrierShowsEveryEarlierWrite,
	"NewerWatchDoesNotBlockABarrier":            testNewerWatchDoesNotBlockABarrier,
	"SuccessorKeepsItsKeyWhenTheOldSessionEnds": testSuccessorKeepsItsKeyWhenTheOldSessionEnds,
	"CleanStopHandsTheLeadOver":                 testCleanStopHandsTheLeadOver,
}

var contractOptions = etcdstore.Options{PageSize: 3, Timeout: time.Minute}

func runContract(t *testing.T, open func(*testing.T) meta.Backend) {
	for _, name := range slices.Sorted(maps.Keys(contract)) {
		t.Run(name, func(t *testing.T) { contract[name](t, open(t)) })
	}
}

func TestContractInMemory(t *testing.T) {
	for name, test := range contract {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, memstore.New()) })
		})
	}
}

func TestContractOnALoneMember(t *testing.T) {
	t.Parallel()
	store, err := etcdstore.StartEmbedded(t.Context(), etcdstore.EmbeddedOptions{Dir: t.TempDir(), Store: contractOptions})
	check(t, err)
	t.Cleanup(func() { check(t, store.Close()) })
	runContract(t, emptied(store))
}

func TestContractOnAnExternalEtcd(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t, etcdtest.Options{})
	etcd.EnableAuth("geminga", "secret", "/Test")
	runContract(t, func(t *testing.T) meta.Backend {
		url, err := etcdstore.ParseURL(etcd.URL() + "/" + t.Name())
		check(t, err)
		store, err := etcdstore.Dial(t.Context(), etcdstore.DialOptions{URL: url, User: "geminga", Password: "secret", Store: contractOptions})
		check(t, err)
		t.Cleanup(func() { check(t, store.Close()) })
		return store
	})
}

func TestContractOnAFollowerOfThreeMembers(t *testing.T) {
	t.Parallel()
	var seats [3]etcdstore.ClusterOptions
	var peers []string
	for i := range seats {
		seats[i] = etcdstore.ClusterOptions{Name: fmt.Sprint("n", i), ClientPort: etcdtest.FreePort(t), PeerPort: etcdtest.FreePort(t)}
		peers = append(peers, fmt.Sprintf("n%d=127.0.0.1:%d", i, seats[i].PeerPort))
	}
	var members [3]*etcdstore.Embedded
	var errs [3]error
	var starting sync.WaitGroup
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	for i, seat := range seats {
		seat.Peers = strings.Join(peers, ",")
		opts := etcdstore.EmbeddedOptions{Dir: t.TempDir(), Cluster: &seat, Store: contractOptions}
		starting.Go(func() {
			// The others would wait for ever for one that has failed.
			if members[i], errs[i] = etcdstore.StartEmbedded(ctx, opts); errs[i] != nil {
				giveUp()
			}
		})
	}
	starting.Wait()
	check(t, errors.Join(errs[:]...))
	for _, member := range slices.Backward(members[:]) {
		t.Cleanup(func() { check(t, member.Close()) })
	}
	runContract(t, emptied(members[2]))
}

func emptied(s meta.Backend) func(*testing.T) meta.Backend {
	return func(t *testing.T) meta.Backend {
		kvs, _, err := s.List(t.Context(), "")
		check(t, err)
		for batch := range slices.Chunk(kvs, meta.MaxTxnOps) {
			var ops []meta.Op
			for _, kv := range batch {
				ops = append(ops, meta.Delete(kv.Key))
			}
			write(t, s, ops...)
		}
		return s
	}
}
