package stream

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/internal/kubetest"
)

func definedAs(uid string, generation int) kubetest.Faults {
	return kubetest.Faults{Answer: func(r kubetest.Request) *http.Response {
		if !strings.HasSuffix(r.Path, "/customresourcedefinitions") {
			return nil
		}
		return kubetest.Response(200, fmt.Sprintf(`{"items":[{"metadata":{"uid":%q,"generation":%d}}]}`, uid, generation))
	}}
}

func TestAnEditedCRDCausesAListAndAnotherEndsTheStream(t *testing.T) {
	inLab(t, "things", func(t *testing.T, l *lab) {
		l.setup.Resource.BuiltIn = false
		l.link.Set(definedAs("first", 1))
		l.start()
		l.link.Cut()
		pass(time.Second)
		kubetest.Equal(t, "loads after a cut", l.View().counts.lists, 1)
		l.fail(definedAs("first", 2))
		pass(time.Second)
		kubetest.Equal(t, "loads after an edit", l.View().counts.lists, 2)
		l.fail(definedAs("second", 2))
		kubetest.Equal(t, "the ending", <-l.ending, ErrGone)
	})
}
