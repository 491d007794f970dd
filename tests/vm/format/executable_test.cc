#include <fstream>

#include "tests/vm/programs.h"
#include "vm/format/file_format.h"

namespace supple::vm {
namespace {

using enum Opcode;
using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

std::string complaint(const Program& program) {
  return message_of([&] { VM{Executable(program)}; });
}

TEST(Executable, RefusesInvalidCode) {
  auto about = [](const Instruction& instruction) {
    return complaint(program_of({}, {}, {instruction}));
  };
  EXPECT_THAT(about({Add, {a, b}}),
              HasSubstr("instruction 0: opcode 1 takes 3 operands, but has 2"));
  EXPECT_THAT(about({ArrayRead, {a, b}}), HasSubstr("at least 3"));
  EXPECT_THAT(about({Move, {a, -1}}), HasSubstr("register -1"));
  EXPECT_THAT(about({ArrayRead, {a, b, c, 999}}), HasSubstr("register 999"));
  EXPECT_THAT(about({Jump, {2}}), HasSubstr("jump target 2"));
  EXPECT_THAT(about({Check, {a, 0}}), HasSubstr("message 0"));
  EXPECT_THAT(about({Weight, {a, 0}}), HasSubstr("weight 0"));
  EXPECT_THAT(about({Arena, {a, b, 7}}), HasSubstr("slot 7"));
  EXPECT_THAT(about({Output, {a, b, 0}}), HasSubstr("output 0"));
  EXPECT_THAT(about({Launch, {0, a}}), HasSubstr("kernel 0"));
  EXPECT_THAT(about({LoadInteger, {a, b, static_cast<int>(DType::F32)}}),
              HasSubstr("integer type"));
  EXPECT_THAT(about({static_cast<Opcode>(200)}), HasSubstr("unknown opcode 200"));
  EXPECT_THAT(complaint(program_of({vector_port("x", x, 999)}, {}, {})),
              HasSubstr("\"x\": register 999"));

  Program endless = program_of({}, {}, {{Move, {a, b}}});
  endless.code.pop_back();
  EXPECT_THAT(complaint(endless), HasSubstr("past its end"));
}

TEST(Executable, ForAnotherProcessorCanBeSavedButNotRun) {
  ScratchFolder folder;
  Program program = cube_root_program();
  program.cpu = "future";
  program.cpu_features = host_features();
  program.cpu_features.insert(program.cpu_features.end(), {"amx9", "avx2048"});
  Executable(program).save(folder / "a");
  EXPECT_THAT(complaint(Executable::load(folder / "a").program()),
              AllOf(HasSubstr("future"), HasSubstr("lacks: amx9, avx2048\n")));
  program.architecture = "riscv64";
  EXPECT_THAT(complaint(program), HasSubstr("compiled for riscv64"));
}

TEST(Executable, RefusesABrokenLibrary) {
  Program program = cube_root_program();
  program.kernels[0].symbol = "absent";
  EXPECT_THAT(complaint(program), HasSubstr("\"absent\" is not defined"));
  program.native_code = "not ELF";
  EXPECT_THAT(complaint(program), HasSubstr("cannot load the kernels"));
}

VM marking_machine(char mark) {
  Program program =
      program_of({}, {{"y", DType::U8, {}, y}}, {{Allocate, {y, 8}}, {Launch, {0, 1, y}}});
  program.kernels = {{"write_mark"}};
  program.native_code = read_file(SUPPLE_TEST_KERNELS);
  program.native_code.replace(program.native_code.find("AAAAAAAA"), 8, 8, mark);
  return VM(Executable(program));
}

TEST(Executable, EachHasItsOwnLibrary) {
  VM lasting = marking_machine('b');
  for (char mark : {'c', 'd', 'e'}) {
    EXPECT_EQ(marking_machine(mark).run({})[0].integer_at(0), mark);
    EXPECT_EQ(lasting.run({})[0].integer_at(0), 'b');
  }
}

Program program_with_weights() {
  Program program = program_of({vector_port("x", x)}, {vector_port("y", y, 2)}, {{Weight, {y, 2}}});
  program.cpu_features = host_features();
  program.functions[0].arena = {{"arena", {"4*n", "64"}}};
  program.functions[0].ranges = {{"n", 1, {}}};
  program.functions[0].buckets = {{"n", {1, 4}}};
  program.functions[0].pads = true;
  program.messages = {"one", ""};
  program.weights = {Tensor::scalar(true), Tensor::zeros(DType::F16, {3, 0}), floats({1.5, -2})};
  return program;
}

TEST(FileFormat, RoundTripsToTheSameBytes) {
  ScratchFolder folder;
  for (const Program& program : {program_with_weights(), cube_root_program()}) {
    Executable original(program);
    original.save(folder / "a");
    Executable loaded = Executable::load(folder / "a");
    loaded.save(folder / "b");
    EXPECT_EQ(read_file(folder / "a"), read_file(folder / "b"));
    EXPECT_EQ(loaded.program().function().arena.size(), program.functions[0].arena.size());
    EXPECT_EQ(loaded.program().function().ranges.size(), program.functions[0].ranges.size());
    EXPECT_EQ(loaded.program().function().buckets.size(), program.functions[0].buckets.size());
    EXPECT_EQ(loaded.program().function().pads, program.functions[0].pads);
    EXPECT_EQ(loaded.program().messages, program.messages);
    EXPECT_EQ(loaded.program().function().inputs()[0].type_text(), "f32[n]");
    EXPECT_TRUE(VM(loaded).run(floats({8}))[0].identical(VM(original).run(floats({8}))[0]));
  }
}

TEST(FileFormat, LoadsAlignedWeights) {
  ScratchFolder folder;
  Program program = program_with_weights();
  Executable(program).save(folder / "a");
  std::vector<Tensor> weights = Executable::load(folder / "a").program().weights;
  ASSERT_EQ(weights.size(), program.weights.size());
  for (size_t k = 0; k < weights.size(); ++k) {
    EXPECT_TRUE(weights[k].identical(program.weights[k]));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(weights[k].data()) % 64, 0);
    EXPECT_EQ(weights[k].owner(), weights[0].owner());
  }
}

TEST(FileFormat, OnlyMappedWeightsFollowTheirFile) {
  ScratchFolder folder;
  const Program program = program_with_weights();
  Executable(program).save(folder / "a");
  const Executable loaded = Executable::load(folder / "a");
  const Executable mapped = Executable::load(folder / "a", {.mmap = true});
  auto is_intact = [&](const Executable& executable) {
    return std::ranges::equal(executable.program().weights, program.weights, &Tensor::identical);
  };
  EXPECT_TRUE(is_intact(mapped));

  const std::string noise(std::filesystem::file_size(folder / "a"), 'x');
  std::ofstream(folder / "a") << noise;
  EXPECT_TRUE(is_intact(loaded));
  EXPECT_FALSE(is_intact(mapped));
  std::filesystem::resize_file(folder / "a", 0);
  EXPECT_TRUE(is_intact(loaded));
}

TEST(FileFormat, RefusesEveryFlippedByteAndEveryCut) {
  ScratchFolder folder;
  Executable(program_with_weights()).save(folder / "a");
  const std::string whole = read_file(folder / "a");
  auto refusal = [](const std::string& content) {
    return message_of([&] { read_program({content}); });
  };
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string flipped = whole;
    flipped[at] ^= 16;
    ASSERT_THAT(refusal(flipped), HasSubstr("damaged")) << at;
    ASSERT_THAT(refusal(whole.substr(0, at)), HasSubstr("truncated")) << at;
  }
  EXPECT_THAT(refusal(whole + "x"), HasSubstr("damaged"));
}

TEST(FileFormat, NamesANewerVersionAndOtherFiles) {
  ScratchFolder folder;
  Executable(program_with_weights()).save(folder / "a.supple");
  std::string content = read_file(folder / "a.supple");
  content[8] = 99;
  write_file(folder / "a.supple", content);
  auto load = [&] { Executable::load(folder / "a.supple"); };
  EXPECT_THAT(message_of(load), ContainsRegex("a.supple.*version 99.*newer release"));
  write_file(folder / "a.supple", "some text");
  EXPECT_THAT(message_of(load), HasSubstr("not a Supple executable"));
}

}  // namespace
}  // namespace supple::vm
