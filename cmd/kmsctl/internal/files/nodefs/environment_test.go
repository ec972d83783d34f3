package nodefs

import (
	"slices"
	"testing"
)

func TestOneEndpointAlsoHoldsForSTS(t *testing.T) {
	if list := (environment{"AWS_ENDPOINT_URL": "http://127.0.0.1:9"}).list(); !slices.Contains(list, "AWS_ENDPOINT_URL_STS=http://127.0.0.1:9") {
		t.Errorf("got %q", list)
	}
}
