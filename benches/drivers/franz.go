// franz-go: BROKER TOPIC COUNT [SIZE] produces if there is a size, or else drains, and prints
// messages a second.
package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	ctx, brokers, topic, count := context.Background(), kgo.SeedBrokers(os.Args[1]), os.Args[2], must(strconv.Atoi(os.Args[3]))
	var start time.Time
	if len(os.Args) > 4 {
		client := must(kgo.NewClient(brokers, kgo.DefaultProduceTopic(topic), kgo.DisableIdempotentWrite(),
			kgo.MaxProduceRequestsInflightPerBroker(5), kgo.ProducerLinger(5*time.Millisecond),
			kgo.MaxBufferedRecords(100_000), kgo.ProducerBatchCompression(kgo.NoCompression())))
		must(0, client.Ping(ctx))
		payload := make([]byte, must(strconv.Atoi(os.Args[4])))
		start = time.Now()
		for range count {
			client.Produce(ctx, &kgo.Record{Value: payload}, func(_ *kgo.Record, err error) { must(0, err) })
		}
		must(0, client.Flush(ctx))
	} else {
		client := must(kgo.NewClient(brokers, kgo.ConsumeTopics(topic), kgo.ConsumerGroup(topic)))
		for seen := 0; seen < count; {
			client.PollFetches(ctx).EachRecord(func(*kgo.Record) { seen++ })
			if start.IsZero() && seen > 0 {
				start = time.Now()
			}
		}
	}
	fmt.Printf("%.0f\n", float64(count)/time.Since(start).Seconds())
}
