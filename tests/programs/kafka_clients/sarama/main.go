// A producer and a group consumer on sarama.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/Shopify/sarama"
)

const usage = "usage: sarama-client produce plain|idempotent none|gzip|snappy|lz4 | consume eager"

// zstd is absent because it requires Produce v7, and sarama 1.22 sends v3.
var codecs = map[string]sarama.CompressionCodec{
	"none":   sarama.CompressionNone,
	"gzip":   sarama.CompressionGZIP,
	"snappy": sarama.CompressionSnappy,
	"lz4":    sarama.CompressionLZ4,
}

func createConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.Version = sarama.V2_1_0_0
	return config
}

func produceOrders(brokers []string, isIdempotent bool, codec sarama.CompressionCodec) error {
	config := createConfig()
	config.Producer.Compression = codec
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	if isIdempotent {
		config.Producer.Idempotent = true
		config.Net.MaxOpenRequests = 1
	}
	producer, err := sarama.NewSyncProducer(brokers, config)
	if err != nil {
		return err
	}
	var messages []*sarama.ProducerMessage
	for id := 1; id <= 6; id++ {
		value := fmt.Sprintf(`{"id":%d,"padding":"%s"}`, id, strings.Repeat("x", 200))
		messages = append(messages, &sarama.ProducerMessage{
			Topic:     "orders",
			Partition: int32(id % 2),
			Key:       sarama.StringEncoder(strconv.Itoa(id)),
			Value:     sarama.StringEncoder(value),
			Headers:   []sarama.RecordHeader{{Key: []byte("source"), Value: []byte("test")}},
		})
	}
	if err := producer.SendMessages(messages); err != nil {
		if failures, ok := err.(sarama.ProducerErrors); ok {
			return fmt.Errorf("%d deliveries failed: %w", len(failures), failures[0].Err)
		}
		return err
	}
	return producer.Close()
}

type orderHandler struct{}

func (orderHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (orderHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (orderHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		fmt.Printf("consumed %s\n", message.Key)
		session.MarkMessage(message, "")
	}
	return nil
}

func consumeOrders(brokers []string) error {
	config := createConfig()
	config.Consumer.IsolationLevel = sarama.ReadCommitted
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	// A non-zero retention selects OffsetCommit v2 instead of v1.
	config.Consumer.Offsets.Retention = 7 * 24 * time.Hour
	config.Consumer.Return.Errors = true
	group, err := sarama.NewConsumerGroup(brokers, "billing", config)
	if err != nil {
		return err
	}
	go func() {
		for err := range group.Errors() {
			log.Printf("consumer error: %v", err)
		}
	}()
	// Consume returns at each rebalance.
	for {
		if err := group.Consume(context.Background(), []string{"orders"}, orderHandler{}); err != nil {
			log.Printf("session failed: %v", err)
			time.Sleep(time.Second)
		}
	}
}

func exitWithUsage() {
	log.Printf("unsupported arguments %q\n%s", os.Args[1:], usage)
	os.Exit(2)
}

func main() {
	log.SetFlags(0)
	brokers := []string{os.Getenv("KAFKA")}
	arguments := os.Args[1:]
	var err error
	switch {
	case len(arguments) == 3 && arguments[0] == "produce":
		mode := arguments[1]
		codec, isSupported := codecs[arguments[2]]
		if !isSupported || (mode != "plain" && mode != "idempotent") {
			exitWithUsage()
		}
		err = produceOrders(brokers, mode == "idempotent", codec)
	case len(arguments) == 2 && arguments[0] == "consume" && arguments[1] == "eager":
		err = consumeOrders(brokers)
	default:
		exitWithUsage()
	}
	if err != nil {
		log.Fatal(err)
	}
}
