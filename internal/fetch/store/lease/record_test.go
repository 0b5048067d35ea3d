package lease

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"
)

func TestRecordVersion1(t *testing.T) {
	stored, err := os.ReadFile("testdata/record-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	record, err := ParseRecord(stored)
	if err != nil {
		t.Fatal(err)
	}
	var want bytes.Buffer
	got, _ := json.Marshal(record)
	if err := json.Compact(&want, stored); err != nil || string(got) != want.String() {
		t.Errorf("written again, the record is\n%s\nwant\n%s", got, &want)
	}

	now := time.Date(2030, 1, 1, 0, 26, 0, 0, time.UTC)
	r := NewReplica(Settings{ID: "new", Every: time.Minute})
	r.Done(r.Next(now), Result{Record: record, Revision: 9}, now)
	if action := r.Next(now); action.Op != Switch || action.Holding.Secrets["database/creds/orders"].Data["username"] != "orders_2" {
		t.Errorf("a replica that read it does %+v", action)
	}
}

func TestOtherRecordsAreRefused(t *testing.T) {
	for stored, want := range map[string]string{
		`{"version": 2, "current": "canary"}`:   "has format version 2, and this latchkey-fetch reads only 1",
		`{"password": "canary"}`:                "is not a shared lease",
		`{"version": 1, "polled": "canary"}`:    "is damaged",
		`{"version": 1, "current": {"id":"a"}}`: "is damaged",
		`null`:                                  "is damaged",
	} {
		if _, err := ParseRecord([]byte(stored)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "canary") {
			t.Errorf("%s: got %v, want %q", stored, err, want)
		}
	}
}

func TestTerm(t *testing.T) {
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	at := func(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }
	hour, never := NewTerm(start, 3600, true), time.Time{}
	for name, test := range map[string]struct {
		term           Term
		renew, replace time.Time
	}{
		"new":            {hour, at(1200), at(2400)},
		"not renewable":  {NewTerm(start, 3600, false), never, at(2400)},
		"endless":        {NewTerm(start, 0, false), never, never},
		"renewed":        {hour.Renewed(at(1200), 3600), at(2400), at(3600)},
		"at its maximum": {hour.Renewed(at(1200), 3000), never, at(3000)},
		"periodic":       {hour.Renewed(start, 7200), at(2400), at(4800)},
		"used up":        {hour.Renewed(start, 0), never, time.Unix(0, 0)},

		"cut":                   {hour.EndingBy(at(3600), start), never, at(-1)},
		"uncut after a renewal": {hour.Renewed(at(1200), 3600).EndingBy(at(4800), at(1300)).Uncut(hour), at(2400), at(3600)},
		"uncut, at its maximum": {hour.Renewed(at(1200), 3000).Uncut(hour), never, at(3000)},
		"uncut, not renewable":  {hour.EndingBy(at(3600), start).Uncut(NewTerm(start, 3600, false)), never, at(2400)},
		"uncut, revoked":        {Ended.Uncut(hour), never, time.Unix(0, 0)},
	} {
		if renew, replace := test.term.RenewAt(), test.term.ReplaceAt(); !renew.Equal(test.renew) || !replace.Equal(test.replace) {
			t.Errorf("%s: renew at %v and replace at %v; want %v and %v", name, renew, replace, test.renew, test.replace)
		}
	}
}
