package e2e

import (
	"net/http"
	"testing"

	"geminga/internal/base/wire/pulsarwire/pulsarpb"
)

func TestSplitDisconnectsClientsOnlyIfAskedToUnload(t *testing.T) {
	f := onSharedServer(t)
	namespace, namespaces := f.useOwnNamespace(), f.admin.Namespaces()
	r := f.rawProducer()
	ownBundle := func() string {
		span, err := f.admin.Topics().GetBundleRange(f.topicName())
		f.ok(err)
		return span
	}
	whole := ownBundle()
	f.ok(namespaces.SplitNamespaceBundle(namespace, whole, false))
	f.wantStatus(namespaces.SplitNamespaceBundle(namespace, whole, false), http.StatusPreconditionFailed)
	r.Write(numberedFrame(0))
	r.Expect(pulsarpb.BaseCommand_SEND_RECEIPT)

	f.ok(namespaces.SplitNamespaceBundle(namespace, "LARGEST", true))
	closed := r.Expect(pulsarpb.BaseCommand_CLOSE_PRODUCER).CloseProducer
	equal(t, "another broker", closed.AssignedBrokerServiceUrl, nil)

	r = f.rawProducer()
	f.ok(namespaces.UnloadNamespaceBundle(namespace, ownBundle()))
	r.Expect(pulsarpb.BaseCommand_CLOSE_PRODUCER)
}

func TestStandaloneIsItsOwnOnlyBrokerAndLeader(t *testing.T) {
	f := onSharedServer(t)
	f.raw()
	leader, err := f.admin.Brokers().GetLeaderBroker()
	f.ok(err)
	active, err := f.admin.Brokers().GetActiveBrokers("standalone")
	f.ok(err)
	equal(t, "brokers", active, []string{leader.BrokerID})
}
