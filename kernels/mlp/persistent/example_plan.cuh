// The defines of one plan, for a build that is given none: the network 15-15-10 with a batch of 16, on two blocks.
// plan.cuh says what each means.
#pragma once

#define SPLIT 0
#define PLAN_LAST_DELTAS_START 56
#define PLAN_LAST_DELTAS_PITCH 2
#define PLAN_TOP_DELTAS_START 64
#define PLAN_TOP_DELTAS_PITCH 2
#define PLAN_PASSED_START 72
#define PLAN_PASSED_LINES 0
#define PLAN_BLOCKS 2
#define PLAN_BATCH 16
#define PLAN_SOFTMAX 1
#define PLAN_STAGES 2
#define PLAN_STAGE_LINES 128
#define PLAN_SPARE_LINES 128

#define LAYERS 2
#define LAYER_INS 15, 15
#define LAYER_OUTS 15, 10
#define LAYER_INPUTS_START 0, 32
#define LAYER_INPUTS_PITCH 2, 2
#define LAYER_WEIGHTS_START 16, 40
#define LAYER_WEIGHTS_PITCH 2, 2
#define LAYER_MASTERS_START 24, 48
#define LAYER_MASTERS_PITCH 2, 2

#define JOBS 4
#define JOB_KIND FORWARD, OUTPUT, UPDATE, UPDATE
#define JOB_LAYER 0, 1, 0, 1
#define JOB_A_START 0, 32, 0, 32
#define JOB_A_PITCH 2, 2, 2, 2
#define JOB_B_START 16, 40, 56, 64
#define JOB_B_PITCH 2, 2, 2, 2
#define JOB_RESULT_START 32, 64, 16, 40
#define JOB_RESULT_PITCH 2, 2, 2, 2
#define JOB_FIRST_ROW 0, 0, 0, 0
#define JOB_M 2, 2, 2, 2
#define JOB_N 2, 2, 2, 2
#define JOB_K 2, 2, 2, 2
#define JOB_TILE_ROWS 2, 2, 2, 2
#define JOB_TILE_COLUMNS 2, 2, 2, 2
#define JOB_TILE_DEPTH 16, 16, 16, 16
#define JOB_TILE_WARPS_M 1, 1, 1, 1
#define JOB_TILE_WARPS_N 1, 1, 1, 1
#define JOB_TILE_WARPS_K 8, 8, 8, 8
#define JOB_ACROSS 1, 1, 1, 1
#define JOB_TILES 1, 1, 1, 1
#define JOB_FIRST_BLOCK 0, 0, 0, 1
#define JOB_BLOCKS 1, 1, 1, 1
#define JOB_EARLY A, B, A, A
#define JOB_STARTS_PHASE 1, 1, 1, 0
#define JOB_ENDS_PHASE 1, 1, 0, 1
