package meta_test

import (
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
)

func testSuccessorKeepsItsKeyWhenTheOldSessionEnds(t *testing.T, s meta.Backend) {
	old, successor := meta.NewSession(s, meta.SessionOptions{}), meta.NewSession(s, meta.SessionOptions{})
	check(t, old.Register(t.Context(), "a", []byte("old")))
	check(t, old.Register(t.Context(), "b", []byte("old")))
	check(t, successor.Register(t.Context(), "a", []byte("new")))
	check(t, old.Close(t.Context()))
	wantKeys(t, s, "", "a=new")
	check(t, successor.Close(t.Context()))
	wantErr(t, successor.Register(t.Context(), "a", nil), meta.ErrUnavailable)
	wantKeys(t, s, "", "")
}

func withSession(t *testing.T, test func(*testing.T, *memstore.Store, *meta.Session)) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		session := meta.NewSession(s, meta.SessionOptions{})
		defer func() { check(t, session.Close(t.Context())) }()
		check(t, session.Register(t.Context(), "a", []byte("1")))
		test(t, s, session)
	})
}

func TestSessionRidesOutAShortOutageWithoutAWrite(t *testing.T) {
	withSession(t, func(t *testing.T, s *memstore.Store, _ *meta.Session) {
		before, err := s.Revision(t.Context())
		check(t, err)
		s.SetDown(true)
		time.Sleep(meta.DefaultSessionTTL * 3 / 4)
		s.SetDown(false)
		time.Sleep(time.Hour)
		if after, err := s.Revision(t.Context()); err != nil || after != before {
			t.Errorf("the revision moved from %d to %d, %v", before, after, err)
		}
	})
}

func TestSessionRegistersAgainAfterALongOutage(t *testing.T) {
	withSession(t, func(t *testing.T, s *memstore.Store, session *meta.Session) {
		s.SetDown(true)
		wantErr(t, session.Register(t.Context(), "b", []byte("2")), meta.ErrUnavailable)
		time.Sleep(time.Minute + time.Millisecond)
		s.SetDown(false)
		wantKeys(t, s, "", "")
		time.Sleep(meta.DefaultSessionTTL / 3)
		wantKeys(t, s, "", "a=1 b=2")
	})
}

func TestRegisterOnAnExpiredLeaseRestoresEveryKey(t *testing.T) {
	withSession(t, func(t *testing.T, s *memstore.Store, session *meta.Session) {
		s.ExpireLeases()
		check(t, session.Register(t.Context(), "b", []byte("2")))
		wantKeys(t, s, "", "a=1 b=2")
	})
}
