package admin

import (
	"net/http"
	"testing"

	"geminga/internal/base/auth"
	"geminga/internal/base/config"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/policy/policypb"
)

// coldBroker's operator has named the bucket ours.
type coldBroker struct{ Broker }

func (coldBroker) Policies(layers catalog.Layers) policy.Policies {
	s := config.Default(config.Server)
	s.Offload.Store = config.OffloadStore{Driver: config.S3Driver, Bucket: "ours"}
	return policy.Defaults(s).With(layers...)
}

func TestOnlyASuperuserChoosesAStore(t *testing.T) {
	s := &Server{opts: Options{Broker: coldBroker{}, Guard: access.Guard{Rules: access.Rules{Enforced: true, SuperRoles: []string{"root"}}}}}
	chosen := &policypb.Offload{S3Bucket: new("theirs"), BySuperuser: true}
	for _, test := range []struct {
		role       string
		given, old *policypb.Offload
		status     int
		bucket     string
	}{
		{"tenant", &policypb.Offload{ThresholdBytes: new(int64(1))}, nil, 0, "ours"},
		{"tenant", &policypb.Offload{Driver: new("S3"), S3Bucket: new("ours")}, nil, 0, "ours"},
		{"tenant", &policypb.Offload{S3Bucket: new("theirs")}, chosen, 0, "theirs"},
		{"tenant", &policypb.Offload{S3Bucket: new("theirs")}, nil, http.StatusForbidden, ""},
		{"tenant", &policypb.Offload{S3Bucket: new("ours/inner")}, chosen, http.StatusForbidden, ""},
		{"tenant", &policypb.Offload{S3Endpoint: new("http://127.0.0.1:1")}, nil, http.StatusForbidden, ""},
		{"tenant", &policypb.Offload{Driver: new("filesystem"), Directory: new("file:///cold")}, nil, http.StatusForbidden, ""},
		{"root", &policypb.Offload{S3Bucket: new("theirs")}, nil, 0, "theirs"},
		{"root", &policypb.Offload{Driver: new("azureblob")}, nil, http.StatusPreconditionFailed, ""},
		{"root", &policypb.Offload{S3Endpoint: new("http://me:word@127.0.0.1:1")}, nil, http.StatusBadRequest, ""},
	} {
		layers := catalog.Layers{{Offload: test.given}}
		err := s.judgeOffload(&request{caller: auth.Identity{Role: test.role}}, layers, test.given, test.old)
		inForce := coldBroker{}.Policies(layers).Offload
		switch {
		case err != nil && explain(err).status != test.status, err == nil && inForce.Store.Bucket != test.bucket:
			t.Errorf("%s setting %v: got %v, and %+v", test.role, test.given, err, inForce)
		case err != nil && inForce.Obstacle() == nil: // An earlier version may have stored it.
			t.Errorf("%v is refused, and yet would take effect", test.given)
		}
	}
}

// warmBroker's operator has named no store.
type warmBroker struct{ Broker }

func (warmBroker) Policies(layers catalog.Layers) policy.Policies {
	return policy.Defaults(config.Default(config.Server)).With(layers...)
}

func TestATenantsStoreIsKeptWithNoEffectWhereThereIsNoOther(t *testing.T) {
	s := &Server{opts: Options{Broker: warmBroker{}, Guard: access.Guard{Rules: access.Rules{Enforced: true}}}}
	given, r := &policypb.Offload{Driver: new("aws-s3"), S3Bucket: new("theirs")}, &request{caller: auth.Identity{Role: "tenant"}}
	layers := catalog.Layers{{Offload: given}}
	if err := s.judgeOffload(r, layers, given, nil); err != nil || len(r.warnings) != 1 {
		t.Errorf("got %v, and the warnings %q", err, r.warnings)
	}
	if inForce := (coldBroker{}).Policies(layers).Offload; inForce.Obstacle() == nil {
		t.Errorf("once a store is set, %+v takes effect", inForce)
	}
}
