package webhook

import (
	"encoding/json"
	"errors"
	"mime"
	"net/http"

	admissionv1 "k8s.io/api/admission/v1"
)

// A handler maps a review's body to its answer. Its only error is errNotAReview.
type handler func(c *call, body []byte) (*response, error)

// refusal is an answer in plain HTTP, to a request that was not decided.
type refusal struct {
	status  int
	reason  string // the metric's label
	message string
}

var (
	wrongContentType = &refusal{http.StatusUnsupportedMediaType, "content_type", "the content type must be application/json"}
	malformed        = &refusal{http.StatusBadRequest, "malformed", errNotAReview.Error()}
	incomplete       = &refusal{http.StatusRequestTimeout, "malformed", "the body did not arrive whole within 5 s"}
	overloaded       = &refusal{http.StatusTooManyRequests, "overloaded", "too many reviews are in progress; try again"}
	tooLarge         = &refusal{
		http.StatusRequestEntityTooLarge, "too_large",
		"a review is at most 7 MiB, with at most 1,000 containers in a list, and 100,000 items in lists or keys in a map",
	}

	refusals = []*refusal{wrongContentType, tooLarge, malformed, overloaded}
)

func (s *server) endpoint(handle handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if s.draining.Load() {
			w.Header().Set("Connection", "close") // so that the next request finds another replica
		}
		refused := s.answer(w, r, handle)
		if refused == nil {
			return
		}
		s.metrics.rejected.WithLabelValues(refused.reason).Inc()
		if refused == overloaded {
			w.Header().Set("Retry-After", "1") // the API server retries, within the webhook's timeout
		}
		if r.ProtoMajor == 1 {
			w.Header().Set("Connection", "close") // otherwise net/http would wait for the rest of the body first
		}
		http.Error(w, "latchkey: "+refused.message, refused.status)
	}
}

func (s *server) answer(w http.ResponseWriter, r *http.Request, handle handler) *refusal {
	c := s.newCall(r)
	defer c.release()
	if mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType != "application/json" {
		return wrongContentType
	}
	if r.ContentLength > maxBody {
		return tooLarge
	}
	body, refused := c.readBody()
	if refused == nil {
		refused = c.reserveWork(body)
	}
	if refused != nil {
		return refused
	}
	answer, err := handle(c, body)
	if errors.Is(err, errNotAReview) {
		return malformed
	}
	reply, _ := json.Marshal(admissionv1.AdmissionReview{TypeMeta: reviewType, Response: answer}) // every value of this type can be encoded
	if refused := c.reserveReply(reply); refused != nil {
		return refused
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(reply) // this fails only if the client has gone
	return nil
}
