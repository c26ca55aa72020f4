require "webrick"
require_relative "job"

server = WEBrick::HTTPServer.new(BindAddress: "127.0.0.1", Port: 8000)
server.mount_proc("/orders") { |request, _| ReceiptJob.perform_async(File.basename(request.path).to_i) }
server.start
