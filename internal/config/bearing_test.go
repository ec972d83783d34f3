package config

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/spf13/pflag"
)

// changes gives each flag a value that is not its default.
var changes = map[string][]string{
	"encryption-context": {`"a=b,c", d=e`, "d=f"}, "kek-file": {"/keks"},
	"previous-key":                {"arn:aws:kms:us-east-1:111122223333:key/mrk-00000000000000000000000000000001"},
	"previous-encryption-context": {"", "[x=y]"}, "allowed-keys": {arn + ","},
	"format": {"Envelope"}, "key-id-suffix": {"2"}, "track-key-material": {"true"}, "recovery-recipients-file": {"/recipients"},
	"region": {"eu-west-1"}, "replica-regions": {"us-east-2,us-west-2"}, "kms-endpoint": {"kms.{region}.example"}, "profile": {"p"},
	"role-arn": {"arn:aws:iam::111122223333:role/other"}, "role-external-id": {"id"}, "role-session-name": {"name"},
	"source-arn": {"arn:aws:eks:eu-west-1:111122223333:cluster/c"}, "key": {"alias/other"},
	"listen": {"unix:///run/s"}, "socket-mode": {"640"}, "socket-group": {"kms"}, "health-port": {"8083"}, "healthz-path": {"h"}, "livez-path": {"l"},
	"retry-token-capacity": {"7"}, "cache-size": {"9"}, "health-interval": {"90s"}, "outage-grace": {"0s"},
	"stop-writes-when-revoked": {"false"}, "debug": {"true"},
}

func baseValues() Values {
	return Values{"key": {"alias/k8s"}, "role-arn": {"arn:aws:iam::111122223333:role/r"}}
}

func TestEveryFlagHasABearing(t *testing.T) {
	described := append(Names(Every), "help", "version")
	var defined []string
	Flags().VisitAll(func(f *pflag.Flag) { defined = append(defined, f.Name) })
	if slices.Sort(described); !slices.Equal(described, slices.Sorted(slices.Values(defined))) {
		t.Errorf("described: %q\ndefined: %q", described, defined)
	}
}

func TestEachChangeIsADifference(t *testing.T) {
	base := mustParse(t, baseValues().Args()...)
	for _, name := range Names(Every) {
		if slices.Contains([]string{"health-kms-version", "qps-limit", "burst-limit"}, name) {
			continue
		}
		values := baseValues()
		values[name] = changes[name]
		if got := base.Differences(mustParse(t, values.Args()...), Every); !slices.Equal(got, []string{name}) {
			t.Errorf("--%s: the differences are %q", name, got)
		}
	}
}

func TestAConfigPrintsFlagsThatGiveItBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	lines := [][]string{{"--key=alias/a,alias/b,alias/c", "--listen=/a,/b,/c", "--encryption-context=", "--encryption-context=a=b"}}
	for range 500 {
		values := baseValues()
		for _, name := range Names(Every) {
			if changes[name] != nil && random.IntN(2) == 0 {
				values[name] = changes[name]
			}
		}
		lines = append(lines, values.Args())
	}
	for _, args := range lines {
		want := mustParse(t, args...)
		got := mustParse(t, want.Args()...)
		want.Warnings, got.Warnings = nil, nil
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("%q is printed as %q", args, want.Args())
		}
	}
}

func TestAClientNeedsNoSocketAndNoKey(t *testing.T) {
	var flags pflag.FlagSet
	read := AddFlags(&flags, Names(Reading|Caller)...)
	if err := flags.Parse([]string{"--encryption-context=a=1", "--encryption-context=b=2", "--role-session-name=s1", "--role-arn=arn:aws:iam::111122223333:role/r"}); err != nil {
		t.Fatal(err)
	}
	got, err := read()
	want := []map[string]string{{"a": "1"}, {"b": "2"}, {"a": "1", "b": "2"}}
	if err != nil || got.RoleSessionName != "s1" || !reflect.DeepEqual(got.PreviousContexts, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	if got, err := ParseClient([]string{"--key=alias/a,alias/b"}); err != nil || len(got.Keys) != 2 {
		t.Errorf("two keys: got %+v, %v", got.Keys, err)
	}
}
